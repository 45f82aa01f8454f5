"""Changing a spec by the command's options, so that a shipped spec can be run on one's own files."""

from dataclasses import replace

from advyolo.core.errors import InputError, require, unknown
from advyolo.core.files import existing
from advyolo.core.paths import expand_home
from advyolo.paper.study.spec import Spec, StudyData, model_name
from advyolo.settings.study import StudySettings
from advyolo.training.recipe import Budget


def with_overrides(spec: Spec, settings: StudySettings) -> Spec:
    """Give a spec with what `--data`, `--model`, `--limit` and `--epochs` say in place of its own values."""
    for given in settings.data:
        spec = _with_data(spec, str(given))
    for given in settings.model:
        spec = _with_model(spec, given)
    if settings.limit is not None:
        spec = replace(spec, limit=settings.limit)
    if settings.epochs is not None:
        spec = replace(spec, recipe=replace(spec.recipe, budget=Budget(settings.epochs, None)))
    return spec


def _with_data(spec: Spec, given: str) -> Spec:
    """Say where a dataset lies. `given` is `NAME=PATH`, or only a path if the spec has one dataset."""
    name, _, path = given.partition("=")
    if name not in spec.datasets or not path:
        names = ", ".join(spec.datasets)
        require(len(spec.datasets) == 1, f"--data {given}: expected NAME=PATH, with a NAME of {names}")
        (name,) = spec.datasets
        path = given
    data = spec.datasets[name]
    reader = replace(data.reader, data=expand_home(path))
    return _with_dataset(spec, name, replace(data, reader=reader))


def _with_model(spec: Spec, given: str) -> Spec:
    """Take a model from a file, and so not train it. `given` is `NAME=PATH` or `DATASET/NAME=PATH`.

    A spec with several datasets needs the second form, since a detector that was trained on one of them may well have
    the classes of another, and would be scored on it without complaint.
    """
    name, _, path = given.partition("=")
    require(name and path, f"--model {given}: expected NAME=PATH, with a NAME of {', '.join(spec.models)}")
    dataset, _, rest = name.partition("/")
    if rest and dataset in spec.datasets:
        name = rest
    elif len(spec.datasets) == 1:
        (dataset,) = spec.datasets
    else:
        raise InputError(f"--model {given}: expected DATASET/NAME=PATH, with a DATASET of {', '.join(spec.datasets)}")
    data = spec.datasets[dataset]
    model_files = data.model_files | {_used_model(spec, name): existing(path)}
    return _with_dataset(spec, dataset, replace(data, model_files=model_files))


def _used_model(spec: Spec, written: str) -> str:
    """Give the spec's name for a model, such as `yolov8n` for `v8n`, or refuse one that the spec does not use."""
    try:
        name = model_name(written, spec.models)
    except InputError:
        name = written
    if name not in spec.models:
        raise unknown("model in --model:", written, spec.models)
    return name


def _with_dataset(spec: Spec, name: str, data: StudyData) -> Spec:
    """Give a spec with one of its datasets replaced."""
    return replace(spec, datasets=spec.datasets | {name: data})
