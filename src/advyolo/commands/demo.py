"""`advyolo demo`."""

from pathlib import Path

from advyolo.attacks.presets import PAPER
from advyolo.commands.audit import audit
from advyolo.commands.calling import checked, command
from advyolo.core.files import cache_folder
from advyolo.core.progress import log
from advyolo.core.runtime import in_lanes, pick_device
from advyolo.datasets import generated
from advyolo.datasets.reading import DatasetReader
from advyolo.engine.store.journal import check_ours
from advyolo.results.audit_result import AuditResult
from advyolo.settings.demo import DemoSettings
from advyolo.training.job import Training
from advyolo.training.recipe import Budget, Recipe

# The source trains on one core and the two targets on another, which takes about as long.
_LANES = (("advyolo-cf-n",), ("yolov8n", "yolov5nu"))
_EPOCHS = 1.3
_BATCH = 24
_IMAGES = 32


@command(DemoSettings)
def demo(settings: DemoSettings) -> AuditResult:
    """Run a true audit offline: generate overhead scenes, train a source and two targets on them, and attack."""
    check_ours(Path(settings.out))
    data, source, targets = demo_files(settings.device, settings.seed)
    result = audit(
        data,
        targets,
        settings.out,
        source=source,
        attack=("auto", PAPER),
        eps=(8, 20),
        steps=8,
        limit=_IMAGES,
        seed=settings.seed,
        device=settings.device,
    )
    assert isinstance(result, AuditResult)
    return result


@checked
def demo_files(device: str | None = None, seed: int = 0) -> tuple[Path, Path, list[Path]]:
    """Give the paths of the scenes, the source and the targets, and first make those that the cache lacks."""
    data = generated.generated(cache_folder() / "data")
    chosen_device = pick_device(device)
    train_set = DatasetReader(data).open("train")
    recipe = Recipe(Budget(_EPOCHS), generated.SIDE, seed, _BATCH)
    lanes = [[Training(name, train_set, recipe) for name in names] for names in _LANES]
    paths = [training.cached_path for lane in lanes for training in lane]
    if not all(path.exists() for path in paths):
        log.info("training three small detectors on %d generated scenes; about two minutes", len(train_set))

    def train_in_turn(trainings: list[Training]) -> None:
        for training in trainings:
            training.run(training.cached_path, chosen_device)

    list(in_lanes(train_in_turn, lanes, len(lanes)))
    source, *targets = paths
    return data, source, targets
