"""A study's YAML spec: which models, on which data, under which grids of attacks."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from advyolo.attacks.parts import Attack
from advyolo.attacks.presets import preset
from advyolo.core import limits
from advyolo.core.errors import InputError, require, unknown
from advyolo.core.files import PathLike, beside, existing
from advyolo.core.parsing import located, lower_keys, number, read_yaml, whole
from advyolo.datasets import download
from advyolo.datasets.keywords import dataset_reader
from advyolo.datasets.reading import DatasetReader
from advyolo.networks import building
from advyolo.settings.groups import ReadingSettings
from advyolo.training.trainer import Budget, Recipe

T = TypeVar("T")
BEST = "best"  # as a source: the most accurate target
SHOWS = ("table", "heatmap", "gallery", "surfaces", "steps", "mu", "eps")
_SHIPPED = Path(__file__).parent / "specs"
_MOST_CELLS = 100_000


@dataclass(frozen=True)
class PlannedCell:
    attack: Attack
    sources: tuple[str, ...]
    seed: int


@dataclass(frozen=True)
class Study:
    show: tuple[str, ...]
    cells: tuple[PlannedCell, ...]


@dataclass(frozen=True)
class Spec:
    """`files` are the models that the spec gives as files; the others are trained by `recipe`."""

    name: str
    datasets: dict[str, tuple[DatasetReader, str | None]]
    limit: int | None
    imgsz: int | None
    recipe: Recipe
    files: dict[str, Path]
    targets: tuple[str, ...]
    sizes: tuple[str, ...]
    studies: dict[str, Study]

    @property
    def cells(self) -> list[PlannedCell]:
        return list(dict.fromkeys(cell for study in self.studies.values() for cell in study.cells))

    @property
    def models(self) -> list[str]:
        sources = (name for cell in self.cells for name in cell.sources if name != BEST)
        return list(dict.fromkeys([*self.targets, *sources]))


def read_spec(given: PathLike) -> Spec:
    shipped = _SHIPPED / f"{given}.yaml"
    path = (
        shipped
        if str(given) in {file.stem for file in _SHIPPED.iterdir()} and not Path(given).is_file()
        else existing(given)
    )
    content = read_yaml(path)
    with located(path):
        try:
            return _spec(path, content)
        except InputError as error:
            raise ValueError(error) from error  # so that it gains the file's name


def _spec(path: Path, content: dict[str, Any]) -> Spec:
    top = _keys(
        content, "the spec", ("datasets", "targets", "studies"), ("limit", "imgsz", "train", "models", "sizes", "seeds")
    )
    train = _keys(top.get("train", {"epochs": "5"}), "train", (), ("epochs", "minutes", "seed"))
    files = {name: _beside(path, file) for name, file in _mapping(top.get("models", {}), "models").items()}

    def model(name: str) -> str:
        try:
            return name if name in files else building.canonical(name)
        except InputError:
            raise unknown("model", name, [*files, *building.NAMES]) from None

    imgsz = _optional(top, "imgsz", whole)
    seeds = _each(top, "seeds", whole) or [0]
    budget = Budget(_optional(train, "epochs", number), _optional(train, "minutes", number))
    spec = Spec(
        path.stem,
        {name: _dataset(path, name, value) for name, value in _mapping(top["datasets"], "datasets").items()},
        _optional(top, "limit", whole),
        imgsz,
        Recipe(budget, imgsz or 640, _optional(train, "seed", whole) or 0),
        files,
        tuple(dict.fromkeys(_each(top, "targets", model))),
        tuple(_each(top, "sizes", building.canonical)),
        {title: _study(title, value, model, seeds) for title, value in _mapping(top["studies"], "studies").items()},
    )
    require(spec.datasets and spec.targets and spec.studies, "datasets, targets and studies must not be empty")
    return spec


def _dataset(path: Path, name: str, value: Any) -> tuple[DatasetReader, str | None]:
    given = _keys(
        {"data": value} if isinstance(value, str) else value,
        f"dataset {name}",
        ("data",),
        {field.name for field in ReadingSettings.fields()} - {"limit"},
    )
    data = given["data"] if download.is_wanted(given["data"], path.parent) else _beside(path, given["data"])
    images = _optional(given, "images", lambda folder: _beside(path, folder))
    renames = given.get("class_map")
    if not isinstance(renames, dict):  # OLD=NEW, or files that lie beside the spec
        renames = [item if "=" in item else _beside(path, item) for item in _as_list(renames or [])]
    reading = given | {"images": images, "bands": _each(given, "bands", whole), "class_map": renames}
    return dataset_reader(data, reading), given.get("split")


def _study(title: str, value: Any, model: Callable[[str], str], seeds: list[int]) -> Study:
    given = _keys(value, f"study {title}", ("grids",), ("show",))
    show = tuple(_each(given, "show", str.lower) or ["table"])
    for kind in set(show) - set(SHOWS):
        raise unknown(f"show in study {title}:", kind, SHOWS)
    cells: list[PlannedCell] = []
    for grid in _as_list(given["grids"]):
        grid = _keys(grid, f"a grid of study {title}", ("attacks",), ("sources", "eps", "steps", "mu", "seeds"))
        teams = [
            tuple(BEST if n == BEST else model(n) for n in _as_list(team)) for team in _as_list(grid.get("sources", []))
        ]
        axes: list[list[Any]] = [
            _each(grid, "attacks", str),
            teams or [()],
            _each(grid, "eps", number) or [None],
            _each(grid, "steps", whole) or [None],
            _each(grid, "mu", number) or [None],
            _each(grid, "seeds", whole) or seeds,
        ]
        for name, team, eps, steps, mu, seed in product(*axes):
            attack = preset(name, eps, steps, mu)
            require(team or attack.is_control, f"{name} in study {title} needs sources")
            cells.append(PlannedCell(attack, () if attack.is_control else team, seed))
            limits.check(f"study {title}", len(cells), _MOST_CELLS, "cells")
    require(cells, f"study {title} has no cells")
    return Study(show, tuple(dict.fromkeys(cells)))


def _mapping(value: Any, where: str) -> dict[str, Any]:
    require(isinstance(value, dict), f"{where} should hold lines of the form 'key: value'")
    return value


def _keys(value: Any, where: str, needed: Collection[str], optional: Collection[str]) -> dict[str, Any]:
    given = lower_keys(_mapping(value, where))
    require(len(given) == len(value), f"{where} has a key twice")
    for key in given:
        if key not in needed and key not in optional:
            raise unknown(f"key in {where}:", key, [*needed, *optional])
    for key in needed:
        require(key in given, f"{where} lacks {key!r}")
    return given


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _each(given: dict[str, Any], key: str, convert: Callable[[str], T]) -> list[T]:
    values = _as_list(given.get(key, []))
    require(all(isinstance(value, str) for value in values), f"{key} should be a value or a list of values")
    # Outside brackets, "4,8" could be two values or one with a decimal comma.
    require(
        not any("," in value for value in values), f"{key}: write several values as [a, b], and decimals with a point"
    )
    try:
        return [convert(value.strip()) for value in values]
    except ValueError as error:
        raise InputError(f"{key}: {error}") from error


def _optional(given: dict[str, Any], key: str, convert: Callable[[str], T]) -> T | None:
    values = _each(given, key, convert)
    require(len(values) <= 1, f"{key} takes one value")
    return values[0] if values else None


def _beside(spec: Path, relative: str) -> Path:
    """Paths count from the spec's folder; those of a shipped spec, from the working folder."""
    require(relative, "a path is empty")
    return beside(Path() if spec.parent == _SHIPPED else spec.parent, relative)
