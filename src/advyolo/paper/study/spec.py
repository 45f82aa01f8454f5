"""A study's YAML spec: which models, on which data, under which grids of attacks."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from advyolo.attacks.parts import Attack
from advyolo.attacks.presets import preset
from advyolo.core import limits
from advyolo.core.errors import InputError, require, unknown
from advyolo.core.files import PathLike, existing, resolve_from
from advyolo.core.parsing import located, number, read_yaml, whole
from advyolo.datasets import download
from advyolo.datasets.keywords import dataset_reader
from advyolo.datasets.reading import DatasetReader
from advyolo.networks import building
from advyolo.paper.study.sections import Section, as_list
from advyolo.settings.groups import ReadingSettings
from advyolo.training.recipe import Budget, Recipe

BEST = "best"  # as a source: the most accurate target
SHOWS = ("table", "heatmap", "gallery", "surfaces", "steps", "mu", "eps")
_SHIPPED = Path(__file__).parent / "specs"
_MAX_CELLS = 100_000
_DEFAULT_TRAINING = {"epochs": "5"}
_DEFAULT_IMGSZ = 640


@dataclass(frozen=True)
class PlannedCell:
    """One attack with one seed, from sources that are given by name, since they may not have been trained yet."""

    attack: Attack
    sources: tuple[str, ...]
    seed: int


@dataclass(frozen=True)
class Study:
    """One section of the report: its cells, and which tables and figures to show of them."""

    show: tuple[str, ...]
    cells: tuple[PlannedCell, ...]


@dataclass(frozen=True)
class StudyData:
    """One dataset of a spec, with the files of the models that are already trained for it, by their names."""

    reader: DatasetReader
    split: str | None
    model_files: dict[str, Path]


@dataclass(frozen=True)
class Spec:
    """All that a spec says.

    A model that has no file for a dataset is trained on that dataset by `recipe`. `sizes` names more networks for the
    table of sizes, which are built but never trained.
    """

    name: str
    datasets: dict[str, StudyData]
    limit: int | None
    imgsz: int | None
    recipe: Recipe
    targets: tuple[str, ...]
    sizes: tuple[str, ...]
    studies: dict[str, Study]

    @property
    def cells(self) -> list[PlannedCell]:
        """The cells of all studies. One that several studies share is listed once."""
        return list(dict.fromkeys(cell for study in self.studies.values() for cell in study.cells))

    @property
    def models(self) -> list[str]:
        """The names of the targets, and then of the other sources."""
        sources = [name for cell in self.cells for name in cell.sources if name != BEST]
        return list(dict.fromkeys([*self.targets, *sources]))


def read_spec(given: PathLike) -> Spec:
    """Read a YAML file or, where there is no such file, the shipped spec of that name."""
    shipped = {file.stem: file for file in _SHIPPED.glob("*.yaml")}
    if str(given) in shipped and not Path(given).is_file():
        path = shipped[str(given)]
        folder = Path()  # a shipped spec's paths count from the working folder
    else:
        path = existing(given)
        folder = path.parent
    content = read_yaml(path)
    with located(path):
        try:
            return _spec(path.stem, content, folder)
        except InputError as error:
            raise ValueError(error) from error  # `located` adds the file's name to a ValueError


def model_name(written: str, own_names: Collection[str]) -> str:
    """Give a name that the spec defines as it is, or else the full name of a network that can be built."""
    if written in own_names:
        return written
    try:
        return building.canonical(written)
    except InputError:
        raise unknown("model", written, [*own_names, *building.NAMES]) from None


def _spec(name: str, content: Any, folder: Path) -> Spec:
    """Read the top level of a spec, whose paths count from `folder`."""
    top = Section.read(
        content,
        "the spec",
        needed=("datasets", "targets", "studies"),
        optional=("limit", "imgsz", "train", "models", "sizes", "seeds"),
    )
    model_files = {model: _path(folder, file) for model, file in top.entries("models").items()}
    imgsz = top.one("imgsz", whole)
    seeds = top.many("seeds", whole) or [0]
    targets = top.many("targets", partial(model_name, own_names=model_files))
    spec = Spec(
        name=name,
        datasets={key: _dataset(key, value, folder, model_files) for key, value in top.entries("datasets").items()},
        limit=top.one("limit", whole),
        imgsz=imgsz,
        recipe=_recipe(top.values.get("train", _DEFAULT_TRAINING), imgsz or _DEFAULT_IMGSZ),
        targets=tuple(dict.fromkeys(targets)),
        sizes=tuple(top.many("sizes", building.canonical)),
        studies={title: _study(title, value, model_files, seeds) for title, value in top.entries("studies").items()},
    )
    require(spec.datasets and spec.targets and spec.studies, "datasets, targets and studies must not be empty")
    return spec


def _recipe(content: Any, imgsz: int) -> Recipe:
    """Read `train`, which says how to train the models that have no file."""
    train = Section.read(content, "train", optional=("epochs", "minutes", "seed"))
    budget = Budget(train.one("epochs", number), train.one("minutes", number))
    return Recipe(budget, imgsz, train.one("seed", whole) or 0)


def _dataset(name: str, content: Any, folder: Path, model_files: dict[str, Path]) -> StudyData:
    """Read one entry of `datasets`: a path, or a mapping of `data` and the options for reading it."""
    if isinstance(content, str):
        content = {"data": content}
    reading_options = {field.name for field in ReadingSettings.fields()} - {"limit"}
    section = Section.read(content, f"dataset {name}", needed=("data",), optional=reading_options)
    data = section.values["data"]
    if not download.is_wanted(data, folder):
        data = _path(folder, data)
    options = section.values | {
        "images": section.one("images", partial(_path, folder)),
        "bands": section.many("bands", whole),
        "class_map": _class_map(section.values.get("class_map") or [], folder),
    }
    return StudyData(dataset_reader(data, options), section.values.get("split"), model_files)


def _class_map(content: Any, folder: Path) -> Any:
    """Read a dataset's `class_map`: a mapping, or items that are each `OLD=NEW` or a file beside the spec."""
    if isinstance(content, dict):
        return content
    return [item if "=" in item else _path(folder, item) for item in as_list(content)]


def _study(title: str, content: Any, own_names: Collection[str], seeds: list[int]) -> Study:
    """Read one entry of `studies`. `own_names` are the spec's names for files, and `seeds` its default seeds."""
    section = Section.read(content, f"study {title}", needed=("grids",), optional=("show",))
    show = section.many("show", str.lower) or ["table"]
    for kind in show:
        if kind not in SHOWS:
            raise unknown(f"show in study {title}:", kind, SHOWS)
    cells: list[PlannedCell] = []
    for grid in as_list(section.values["grids"]):
        for cell in _grid_cells(title, grid, own_names, seeds):
            cells.append(cell)
            limits.check(f"study {title}", len(cells), _MAX_CELLS, "cells")
    require(cells, f"study {title} has no cells")
    return Study(tuple(show), tuple(dict.fromkeys(cells)))


def _grid_cells(title: str, content: Any, own_names: Collection[str], seeds: list[int]) -> Iterator[PlannedCell]:
    """Yield every combination of a grid's values. A setting that the grid leaves out stays the attack's own."""
    grid = Section.read(
        content, f"a grid of study {title}", needed=("attacks",), optional=("sources", "eps", "steps", "mu", "seeds")
    )
    groups = [_source_group(entry, own_names) for entry in as_list(grid.values.get("sources", []))]
    axes: list[list[Any]] = [
        grid.many("attacks", str),
        groups or [()],
        grid.many("eps", number) or [None],
        grid.many("steps", whole) or [None],
        grid.many("mu", number) or [None],
        grid.many("seeds", whole) or seeds,
    ]
    for name, sources, eps, steps, mu, seed in product(*axes):
        attack = preset(name, eps, steps, mu)
        require(sources or attack.is_control, f"{name} in study {title} needs sources")
        yield PlannedCell(attack, () if attack.is_control else sources, seed)


def _source_group(entry: Any, own_names: Collection[str]) -> tuple[str, ...]:
    """Read one entry of a grid's `sources`: a name, or a list of the names that attack together."""
    return tuple(model_name(name, [BEST, *own_names]) for name in as_list(entry))


def _path(folder: Path, written: str) -> Path:
    """Resolve a path in a spec against the folder from which its paths count."""
    require(written, "a path is empty")
    return resolve_from(folder, written)
