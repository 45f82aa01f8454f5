"""A call from Python as the words of its command, from which a verdict makes its advice."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from advyolo.commands.calling import as_list
from advyolo.datasets.keywords import DataOptions
from advyolo.detectors.yolo.detector import YoloDetector
from advyolo.engine.setup import Setup
from advyolo.results.audit_result import Invocation


def invocation(audit: Callable[..., Any], arguments: dict[str, Any], setup: Setup) -> Invocation:
    """Without the arguments that have their defaults, and with the folder last."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(audit).parameters.items()}
    given = {name: value for name, value in arguments.items() if name != "options"} | arguments["options"]
    given = {name: value for name, value in given.items() if value is not None and value != defaults.get(name)}
    given["out"] = given.pop("out")
    files = {os.path.abspath(each): os.fspath(each) for each in as_list(given["target"]) if _is_text(each)}  # noqa: PTH100
    trainable = {
        model.name: files[where]
        for model in setup.targets
        if (where := os.path.abspath(model.where)) in files  # noqa: PTH100
        if isinstance(detector := model.load(setup.workers.device), YoloDetector) and not detector.runner.stretches
        if setup.dataset.labelled and len(setup.dataset.every_image) > 1
    }
    reading = {
        name: value for name, value in given.items() if name in ("data", "tile") or name in DataOptions.__annotations__
    }
    return Invocation(audit=["audit", *_words(given)], data=list(_words(reading)), targets=trainable)


def _words(arguments: dict[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
            continue
        if isinstance(value, Mapping):
            value = [f"{old}={new or ''}" for old, new in value.items()]
        elif name in ("eps", "bands") and as_list(value):
            value = ",".join(f"{number:g}" for number in as_list(value))
        for each in as_list(value):
            yield from (f"--{flag}", str(each) if _is_text(each) or isinstance(each, int | float) else "IN-PYTHON")


def _is_text(value: object) -> bool:
    return isinstance(value, str | os.PathLike)
