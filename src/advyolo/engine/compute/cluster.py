"""Ray: starting or joining it, and running work on it."""

import importlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

from advyolo.core.errors import InputError, import_extra
from advyolo.core.process import with_environment
from advyolo.core.runtime import stop_if_abandoned

R = TypeVar("R")
_POLL_SECONDS = 0.2
_NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}
_FOR_A_LOCAL_CLUSTER = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray on the loopback address on Linux too
    "RAY_worker_niceness": "0",  # or the workers starve
}


@contextmanager
def connected(address: str | None, workers: int | None) -> Iterator[Any]:
    """Yield the `ray` module, joined to the cluster at `address` or to a new local one, unless it already has one."""
    defaults = _NO_USAGE_REPORTS if address else _NO_USAGE_REPORTS | _FOR_A_LOCAL_CLUSTER
    local_options = {} if address else {"num_cpus": workers, "include_dashboard": False}
    with with_environment(defaults | dict(os.environ)):
        ray = import_extra("ray", "ray", "--ray" if address else "--workers")
        if ray.is_initialized():
            yield ray
            return
        try:
            with _without_api_server():
                ray.init(address or "local", log_to_driver=False, logging_level=logging.ERROR, **local_options)
            yield ray
        except ConnectionError as error:
            raise InputError(f"--ray {address}: no cluster answers there") from error
        finally:
            ray.shutdown()


@contextmanager
def _without_api_server() -> Iterator[None]:
    """Within the block, keep Ray from starting its API server.

    Even without a dashboard or usage reports, that server asks cloud metadata services where it runs, and Ray has no
    option to leave it out. If a release renames this private method, the look-up fails before Ray is started.
    """
    node_class = importlib.import_module("ray._private.node").Node
    start_api_server = node_class.start_api_server
    node_class.start_api_server = lambda *_, **__: None
    try:
        yield
    finally:
        node_class.start_api_server = start_api_server


def run(
    ray: Any, function: Callable[..., R], calls: Iterable[tuple[Any, ...]], slots: int, on_gpu: bool
) -> Iterator[R]:
    """Run the calls, `slots` at a time, yielding each result as it is ready. A lost worker's call is tried again."""
    # Tasks reuse their worker processes, and with them the models that those have loaded.
    task = ray.remote(num_cpus=1, num_gpus=int(on_gpu), max_calls=0, max_retries=3)(function)
    waiting = iter(calls)
    running = [task.remote(*arguments) for arguments in islice(waiting, slots)]
    try:
        while running:
            done, running = ray.wait(running, timeout=_POLL_SECONDS)
            for reference in done:
                yield ray.get(reference)
                running += [task.remote(*arguments) for arguments in islice(waiting, 1)]
            if running:
                stop_if_abandoned()
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise OSError(None, f"lost its workers ({type(error).__name__})", "Ray") from error
    finally:
        for reference in running:
            ray.cancel(reference)
