"""Ray: starting or joining it, and running work on it."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar
from unittest import mock

from advyolo.core.errors import InputError, import_extra

R = TypeVar("R")
_QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}
_NO_DASHBOARD = {"include_dashboard": False}


@contextmanager
def connected(address: str | None, workers: int | None) -> Iterator[Any]:
    """The `ray` module, joined to the cluster at `address` or to a new local one, unless the caller already has one."""
    # Despite its name, the second keeps Ray on the loopback address on Linux too. Without the third, workers starve.
    local = {} if address else {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
    with mock.patch.dict(os.environ, {"RAY_USAGE_STATS_ENABLED": "0", **local, **os.environ}):
        ray = import_extra("ray", "ray", "--ray" if address else "--workers")
        if ray.is_initialized():
            yield ray
            return
        try:
            # Even without a dashboard or usage reports, Ray's API server asks cloud metadata services where it runs.
            with mock.patch("ray._private.node.Node.start_api_server"):
                ray.init(address or "local", **_QUIET, **({} if address else {"num_cpus": workers, **_NO_DASHBOARD}))
            yield ray
        except ConnectionError as error:
            raise InputError(f"--ray {address}: no cluster answers there") from error
        finally:
            ray.shutdown()


def run(
    ray: Any, function: Callable[..., R], calls: Iterable[tuple[Any, ...]], slots: int, on_gpu: bool
) -> Iterator[R]:
    """One call at a time on each worker; that of a lost worker is tried again."""
    # Tasks reuse their worker processes, and with them the models that those have loaded.
    task = ray.remote(num_cpus=1, num_gpus=int(on_gpu), max_calls=0, max_retries=3)(function)
    waiting = iter(calls)
    running = [task.remote(*arguments) for arguments in islice(waiting, slots)]
    try:
        while running:
            (done,), running = ray.wait(running)
            yield ray.get(done)
            running += [task.remote(*arguments) for arguments in islice(waiting, 1)]
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise OSError(None, f"lost its workers ({type(error).__name__})", "Ray") from error
    finally:
        for reference in running:
            ray.cancel(reference)
