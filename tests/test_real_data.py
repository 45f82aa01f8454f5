"""The published datasets, against their known counts."""

import shutil

import numpy as np
import pytest
from helpers import picture, pixels

import advyolo
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.reading import DatasetReader


def test_nwpu_counts_and_split(real):
    everything = DatasetReader(real / "nwpu").open("all")
    assert (len(everything), list(everything.counts.values())) == (
        650,
        [757, 302, 655, 390, 524, 159, 163, 224, 124, 598],
    )
    for split, boxes in (("train", 3016), ("val", 880)):
        dataset = DatasetReader(real / "nwpu").open(split)
        listed = (real / "nwpu" / f"{split}.txt").read_text().splitlines()
        assert {f"positive image set/{s.image.path.name}" for s in dataset.samples} == set(listed)
        assert sum(dataset.counts.values()) == boxes


@pytest.mark.parametrize(
    ("folder", "split", "expected"),
    [
        ("dota", None, {"format": "dota", "classes": {"harbor": 5, "ship": 531}, "difficult": 6, "oriented": True}),
        ("dior", None, {"format": "voc", "classes": {"golffield": 1}}),
        ("visdrone", None, {"format": "visdrone", "images": 3, "boxes": 224, "ignored_regions": 14}),
        ("roboflow_obb", "train", {"boxes": 20}),
        ("roboflow_obb", "valid", {"boxes": 92, "empty_images": 1}),
        ("roboflow_obb", "test", {"boxes": 40}),
        ("geotiff", None, {"format": "images", "images": 3, "boxes": 0}),
    ],
)
def test_counts(real, folder, split, expected):
    found = advyolo.data(real / folder, split=split)
    assert {key: found[key] for key in expected} == expected


def test_coco_relabelling_of_nwpu(real):
    dataset = DatasetReader(real / "nwpu-coco", images=real / "nwpu" / "positive image set").open()
    assert (dataset.format, len(dataset), sum(dataset.counts.values())) == ("coco", 650, 3921)


def test_dior_upright_and_oriented_boxes_agree(real, tmp_path):
    shutil.copytree(real / "dior", tmp_path / "dior", ignore=shutil.ignore_patterns("Horizontal*"))
    upright, oriented = (DatasetReader(root / "dior").open().samples[0].boxes for root in (real, tmp_path))
    assert upright.xyxy.tolist() == oriented.xyxy.tolist() == [[133, 237, 684, 672]]
    assert upright.corners is None
    assert oriented.corners is not None


def test_hrsc_classes_and_official_split(real, tmp_path):
    assert advyolo.data(real / "hrsc2016")["classes"]["aircraft carrier"] == 1
    sizes = {"100000002": (1146, 818), "100000622": (1153, 688)}
    for part, stem in (("Train", "100000002"), ("Test", "100000622"), ("FullDataSet", "100000622")):
        picture(tmp_path / part / "AllImages" / f"{stem}.bmp", *sizes[stem])
        shutil.copytree(real / "hrsc2016" / "FullDataSet" / "Annotations", tmp_path / part / "Annotations")
    train, test = DatasetReader(tmp_path).open_for_training()
    assert (train.counts["aircraft carrier"], test.counts["warship"], len(test)) == (1, 2, 1)
    corners = train.samples[0].boxes.corners[0]
    bow = np.array([344, 55])  # the file's header point, which lies at the middle of a short side
    assert min(np.linalg.norm((corners[i] + corners[i - 1]) / 2 - bow) for i in range(4)) < 15


@pytest.mark.parametrize("name", ["ms1.tif", "sample_geotiff.tif"])
def test_deep_rasters_use_the_whole_8_bit_range(real, name):
    image = ImageFile.open(real / "geotiff" / name).read()
    assert (image.min(), image.max()) == (0, 255)
    assert 30 < image.mean() < 200


def test_labels_are_drawn(real, tmp_path):
    (drawn,) = advyolo.data(real / "dior", draw=tmp_path / "drawn")["drawn"]
    changed = (pixels(drawn) != pixels(real / "dior" / "JPEGImages" / "00001.jpg")).any(2)
    assert changed[237:672, 133].all()
    assert not changed[300:600, 200:600].any()
