"""The sources that an audit trains."""

import threading
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import detector, fingerprint, mean_ap, put

import advyolo
from advyolo.core.classes import ClassLink, ClassMap
from advyolo.core.errors import InputError
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.reading import DatasetReader
from advyolo.engine.experiment import Experiment
from advyolo.networks import building, checkpoints
from advyolo.networks.warm_start import give_plain_head
from advyolo.training import sources
from advyolo.training.job import Training
from advyolo.training.recipe import Budget

CPU = torch.device("cpu")


def source_for(dataset, imgsz=192, **options):
    return sources.attacker_source(dataset, imgsz, tile=None, class_map=ClassMap(), **options)


def trained(training, out, epochs):
    replace(training, recipe=replace(training.recipe, budget=Budget(epochs))).run(out, CPU)
    return checkpoints.load(out)


def published(description, folder):
    """An untrained checkpoint as Ultralytics would write it."""
    from ultralytics import YOLO

    torch.save({"model": YOLO(f"{description}.yaml").model, "train_args": {}}, folder / f"{description}.pt")
    return folder / f"{description}.pt"


@pytest.mark.slow
@pytest.mark.parametrize("base", ["yolov5n", "yolov10n", "yolo11n-seg", "yolov8n-pose", "yolo26n-obb", "advyolo-wf-n"])
def test_a_base_of_any_family_and_task_becomes_a_detector_of_the_datas_classes(scenes, tmp_path, base):
    path = tmp_path / f"{base}.pt"
    if base in building.NAMES:
        checkpoints.save(checkpoints.Checkpoint(building.build(base, ["cat"]), base), path)
    else:
        published(base, tmp_path)
    training = source_for(replace(scenes.dataset, samples=scenes.dataset.samples[:2]), base=path)
    checkpoint = trained(training, tmp_path / "source.pt", 0.1)
    assert (checkpoint.training["base"], training.cached_path.name) == (path.name, f"from-{path.name}")
    stems = (each.network.model[0].conv.weight for each in (checkpoint, checkpoints.load(path)))
    torch.testing.assert_close(*stems, rtol=0, atol=0.01)
    loaded = detector(tmp_path / "source.pt")
    assert (loaded.names, loaded.oriented) == (scenes.dataset.names, False)
    assert loaded.source(torch.float32)(torch.zeros(1, 3, 64, 64)).training_loss(scenes.objects[:1]).isfinite()


def test_a_new_head_keeps_what_the_base_knew_of_the_same_classes(world):
    network, x = checkpoints.load(world.v8).network, torch.rand(1, 3, 64, 64)
    before = network(x)[0]
    give_plain_head(network, ClassLink(building.class_names(network), ["Ship", "cat", "airplane"]))
    torch.testing.assert_close(network.eval()(x)[0][:, [0, 1, 2, 3, 4, 6]], before[:, [0, 1, 2, 3, 6, 4]])


@pytest.mark.slow
def test_a_public_base_learns_the_data_in_seconds(world, scenes, zoo, tmp_path):
    train_set = DatasetReader(world.data).open("train")
    trained(source_for(train_set, base=zoo / "yolov8n-obb.pt"), tmp_path / "source.pt", 0.5)
    assert mean_ap(detector(tmp_path / "source.pt").predict(scenes.images), scenes.objects) > 0.3


def test_a_bad_base_is_refused_before_any_training(world, scenes, tmp_path):
    put(tmp_path / "text.pt", "no weights")
    torch.save({"model": checkpoints.load(world.v8).network.fuse(verbose=False)}, tmp_path / "fused.pt")
    for name in ("text.pt", "fused.pt", published("yolov8n-cls", tmp_path).name):
        with pytest.raises(InputError, match=name):
            source_for(scenes.dataset, base=tmp_path / name)


def test_the_work_is_bounded_by_pixels_and_rare_classes_stay(scenes, monkeypatch):
    def work(dataset):
        training = source_for(dataset)
        assert training.recipe.budget.minutes is None
        return training.recipe.budget.epochs * training.epoch_pixels, training.dataset

    monkeypatch.setattr(sources, "_MAX_DECODED_PIXELS", 300 * 192**2)
    common, rare = (next(s for s in scenes.dataset.samples if set(s.boxes.labels) == {label}) for label in (0, 2))
    (large, _), (larger, kept) = (work(replace(scenes.dataset, samples=(common,) * n + (rare,))) for n in (299, 3000))
    assert larger == pytest.approx(large)
    assert (len(kept), kept.counts["ship"]) == (300, len(rare.boxes))


def test_a_source_opens_only_the_images_that_it_learns(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_MAX_IMAGES", {"quick": 5})
    opened = set()
    for method in ("read", "digest"):
        real = getattr(ImageFile, method)
        monkeypatch.setattr(ImageFile, method, lambda self, real=real: opened.add(self.path) or real(self))
    trained(source_for(scenes.dataset), tmp_path / "source.pt", 0.01)
    assert len(opened) == 5 < len(scenes.dataset)


@pytest.mark.slow
@pytest.mark.parametrize("from_base", [False, True])
def test_the_same_data_gives_the_same_file_on_any_number_of_cores(world, scenes, tmp_path, from_base):
    training = source_for(
        replace(scenes.dataset, samples=scenes.dataset.samples[:4]), base=world.v8 if from_base else None
    )
    for cores in (1, 2, 4):
        torch.set_num_threads(cores)
        assert trained(training, tmp_path / f"{cores}" / "source.pt", 0.8).training["steps"] > 2
    assert len(set(fingerprint(tmp_path).values())) == 1


def test_only_a_change_that_matters_retrains_a_source(scenes):
    dataset, other_classes = scenes.dataset, ClassMap.parse({"plane": "airplane"})
    key = source_for(dataset).key
    assert sources.attacker_source(dataset, 192, tile=False, class_map=other_classes).key == key
    assert source_for(replace(dataset, path=Path("elsewhere"))).key == key
    changed = [
        source_for(dataset, 224),
        source_for(dataset, full=True),
        source_for(replace(dataset, samples=dataset.samples[1:])),
    ]
    assert len({key, *(training.key for training in changed)}) == 4


def timm_folder(architecture, folder):
    """An untrained classifier as timm writes it for the hub, with a normalisation of its own."""
    timm = pytest.importorskip("timm")
    model = timm.create_model(architecture, pretrained_cfg_overlay={"mean": (0.2, 0.3, 0.4)}).eval()
    folder.mkdir()
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    return model, folder


@pytest.mark.parametrize("architecture", ["resnet10t", "mobilenetv3_small_050", "convnext_atto"])
def test_a_timm_backbone_computes_what_timm_does(scenes, tmp_path, architecture):
    model, folder = timm_folder(architecture, tmp_path / "backbone")
    network, x = source_for(scenes.dataset, base=folder).start()[0].network.eval(), torch.rand(1, 3, 64, 128)
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    maps = network.model[0](x)
    assert [tuple(each.shape[2:]) for each in maps] == [(8, 16), (4, 8), (2, 4)]
    torch.testing.assert_close(maps[-1], model.forward_features((x - mean) / deviation))
    assert network(x)[0].shape == (1, 4 + len(scenes.dataset.names), 168)


@pytest.mark.slow
def test_an_audit_attacks_from_a_timm_backbone(world, tmp_path, monkeypatch):
    monkeypatch.setenv("ADVYOLO_CACHE", str(tmp_path / "cache"))
    folder = timm_folder("resnet10t", tmp_path / "backbone")[1]
    quick = {"eps": 8, "steps": 2, "limit": 4, "white_box": False, "conditions": False, "source_minutes": 0.02}
    result = advyolo.audit(world.data, world.v8, tmp_path / "run", base=folder, source=world.v8, **quick)
    (cell,) = (cell for cell in result.attacks if cell.sources == ["attacker-timm-resnet10t"])
    assert set(cell.knows.values()) == {"base"}
    assert cell.psnr < 32  # the whole budget was used, so gradients came through
    (kept,) = (tmp_path / "run").rglob("timm-resnet10t.pt")
    assert detector(kept).base == "timm-resnet10t"


def test_a_folder_that_is_no_usable_backbone_is_refused(scenes, tmp_path):
    folder = timm_folder("resnet10t", tmp_path / "backbone")[1]
    description = (folder / "config.json").read_text()
    for architecture, cause in [
        ("resnet14t", "not a timm model"),
        ("vit_tiny_patch16_224", "cannot be a backbone"),
        ("hf-hub:someone/net", "no architecture of that name"),
    ]:
        put(folder / "config.json", description.replace("resnet10t", architecture))
        with pytest.raises(InputError, match=cause):
            source_for(scenes.dataset, base=folder)
    with pytest.raises(InputError, match=r"no config\.json"):
        source_for(scenes.dataset, base=tmp_path)


@pytest.fixture
def two_cores(tmp_path, monkeypatch):
    monkeypatch.setenv("ADVYOLO_CACHE", str(tmp_path / "cache"))
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


def audit_briefly(world, out):
    return advyolo.audit(world.data, world.v8, out, eps=8, steps=2, limit=2, white_box=False, conditions=False)


@pytest.mark.slow
def test_a_source_trained_beside_the_other_stages_equals_one_trained_alone(world, tmp_path, monkeypatch, two_cores):
    monkeypatch.setattr(sources, "_SCRATCH_PIXELS", {"quick": 2e6})
    ran, run = [], Training.run
    monkeypatch.setattr(Training, "run", lambda *given: ran.append((given[0], threading.get_ident())) or run(*given))
    assert audit_briefly(world, tmp_path / "run").sources == ["attacker-yolov8n-lean"]
    ((training, thread),) = ran
    assert thread != threading.get_ident()
    torch.set_num_threads(1)
    training.run(tmp_path / "alone.pt", CPU)
    torch.testing.assert_close(
        *(checkpoints.load(path).network.state_dict() for path in (training.cached_path, tmp_path / "alone.pt")),
        rtol=0,
        atol=0,
    )


@pytest.mark.slow
def test_an_interrupted_audit_ends_its_training_too(world, tmp_path, monkeypatch, two_cores):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Experiment, "run", interrupt)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        audit_briefly(world, tmp_path / "run")
    assert set(threading.enumerate()) <= before
    assert not list((tmp_path / "cache").rglob("*.pt"))
