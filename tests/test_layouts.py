"""Where two readings fit, evidence settles it or the reader refuses; and whatever it leaves out, it names."""

import json
import os
import shutil
import sys
import unicodedata

import numpy as np
import pytest
from helpers import picture, put, yolo_folder
from test_formats import COCO, FAIR1M, LAYOUTS, ROLABELIMG, VOC, laid_out

import advyolo
from advyolo.core.classes import plain
from advyolo.core.errors import InputError
from advyolo.datasets.keywords import dataset_reader

ROW, DOTA = LAYOUTS["yolo"][2], LAYOUTS["dota"][2]
PAIRED = ["yolo", "dota", "visdrone", "voc", "fair1m", "rolabelimg", "geojson", "labelme"]


def read(data, split=None, limit=None, **options):
    return dataset_reader(data, options).open(split, limit)


def paths(dataset):
    return [sample.image.path.relative_to(dataset.path).as_posix() for sample in dataset.samples]


def sized(width, height):
    return VOC.replace("<object>", f"<size><width>{width}</width><height>{height}</height></size><object>")


@pytest.mark.parametrize("name", ["voc", "coco", "fair1m", "cvat"])
def test_labels_that_state_another_size_are_refused_until_the_user_chooses(tmp_path, name):
    laid_out(tmp_path, name, lambda text: sized(100, 80) if name == "voc" else text)
    picture(tmp_path / LAYOUTS[name][0], 200, 240)
    with pytest.raises(InputError, match=r"states 100×80 px, but its image is 200×240.*--label-size"):
        read(tmp_path)
    assert read(tmp_path, label_size="stated").samples[0].boxes.xyxy.tolist() == [[80, 90, 120, 150]]
    assert read(tmp_path, label_size="image").samples[0].boxes.xyxy.tolist() == [[40, 30, 60, 50]]


def test_labels_that_mostly_miss_their_image_are_refused(tmp_path):
    laid_out(tmp_path, "visdrone", lambda text: text + "".join(f"{200 + n},30,20,20,1,4,0,0\n" for n in range(12)))
    with pytest.raises(InputError, match="has no area in the image, like 11 more"):
        read(tmp_path)
    assert len(read(tmp_path, label_size="image").skipped) == 12


def test_fractions_in_a_format_of_pixels_are_refused(tmp_path):
    laid_out(tmp_path, "visdrone", lambda _: "0.4,0.3,0.2,0.2,1,4,0,0")
    with pytest.raises(InputError, match="fractions"):
        read(tmp_path)


@pytest.mark.parametrize("name", PAIRED)
@pytest.mark.parametrize("forms", [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_pair_however_they_are_encoded(tmp_path, name, forms):
    image, labels, text = LAYOUTS[name]
    picture(tmp_path / image.replace("a.", unicodedata.normalize(forms[0], "Málaga.")))
    put(tmp_path / labels.replace("a.", unicodedata.normalize(forms[1], "Málaga.")), text)
    dataset = read(tmp_path)
    assert (len(dataset.samples[0].boxes), dataset.skipped) == (1, ())


@pytest.mark.parametrize("name", PAIRED)
def test_an_image_without_labels_is_named_in_its_own_split_only(tmp_path, name):
    for split in ("train", "val"):
        laid_out(tmp_path / split, name)
    picture(tmp_path / "train" / LAYOUTS[name][0].replace("a.", "b."))
    assert read(tmp_path, "val").skipped == ()
    train = read(tmp_path, "train")
    assert [("b." in note, "has no label file" in note) for note in train.skipped] == [(True, True)]
    assert len(train) == (2 if name == "yolo" else 1)
    assert [len(read(tmp_path, "train", missing_labels=how)) for how in ("empty", "skip")] == [2, 1]


@pytest.mark.parametrize("stray", ["labels/b_.txt", "marks/b.txt", "labels/more/b.txt", "labels/b.xml"])
def test_a_yolo_image_is_not_taken_for_empty_while_its_labels_may_lie_unread(tmp_path, stray):
    picture(yolo_folder(tmp_path) / "images" / "b.png")
    put(tmp_path / stray, VOC if stray.endswith("xml") else ROW)
    with pytest.raises(InputError, match=rf"b\.png: has no label file.*{stray}.*--missing-labels"):
        read(tmp_path)
    assert any(stray in note for note in read(tmp_path, missing_labels="empty").skipped)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_clean_dataset_has_no_notes_by_any_path_but_another_image_is_named(tmp_path, monkeypatch, name):
    laid_out(tmp_path / "set", name)
    if name == "yolo":
        put(tmp_path / "set" / "data.yaml", f"path: {tmp_path / 'set'}\nval: images\nnames: [ship]")
    monkeypatch.chdir(tmp_path / "set")
    assert [read(path, "all").skipped for path in (".", "../set", tmp_path / "set")] == [()] * 3
    picture(tmp_path / "set" / "more" / "z.png")
    assert ["z.png" in note for note in read(".", "all").skipped] == [True]


def test_the_first_notes_show_every_kind(tmp_path):
    for index in range(20):
        picture(tmp_path / "images" / f"0{index}.png", 8, 8)
    assert "repeat" in read(yolo_folder(tmp_path, ROW * 2)).skipped[1]


UNREAD = {
    "a.json": '{"objects": [{"label": "ship", "points": [[16, 24], [48, 40]]}], "image": "a.png"}',
    "all.csv": "image_path,xmin,ymin,xmax,ymax,label\na.png,16,24,48,40,ship\n",
    "boxes.tsv": "a\t16\t24\t48\t40\n",
    "list.txt": "a.png 16,24,48,40,0\n",
    "annotations/val.json": '{"images": [{"filename": "a.png"}], "annotation": [{"bbox": [16, 24, 32, 16]}]}',
    "dlib.xml": '<dataset><image file="a.png"><box left="16" top="24" width="32" height="16"/></image></dataset>',
    "via.json": '{"a.png1": {"regions": [{"shape_attributes": {"x": 16, "y": 24}}]}}',
    "metadata.jsonl": '{"objects": {"bbox": [[16, 24, 32, 16]]}}',
    "ann/a.png.json": '{"objects": [{"points": {"exterior": [[16, 24], [48, 40]]}}]}',
    "ships.shp": "",
}


@pytest.mark.parametrize("name", UNREAD)
def test_labels_in_a_format_that_we_lack_are_named(tmp_path, name):
    picture(tmp_path / "bare" / "a.png")
    put(tmp_path / "bare" / name, UNREAD[name])
    with pytest.raises(InputError, match=f"{name}: looks like labels"):
        read(tmp_path / "bare")
    put(yolo_folder(tmp_path / "yolo") / name, UNREAD[name])
    assert [name in note for note in read(tmp_path / "yolo").skipped] == [True]


def test_masks_are_not_taken_for_images_but_other_files_are_no_labels(tmp_path):
    picture(tmp_path / "images" / "a.png")
    put(tmp_path / "README.txt", "Flown on 2024-05-01 at 120 m.\n")
    put(tmp_path / "images" / "a.png.aux.xml", "<PAMDataset><GeoTransform>1, 2, 3, 4, 5, 6</GeoTransform></PAMDataset>")
    put(tmp_path / "list.txt", "1\n2\n3\n4\n")
    assert read(tmp_path).skipped == ()
    picture(tmp_path / "masks" / "a.png")
    with pytest.raises(InputError, match=r"masks.a\.png: looks like labels"):
        read(tmp_path)


def test_labels_just_outside_the_data_are_named(tmp_path):
    yolo_folder(tmp_path)
    laid_out(tmp_path / "one", "rolabelimg")
    assert "a.txt: looks like labels" in read(tmp_path / "images").skipped[0]
    assert "a.xml: looks like labels" in read(tmp_path / "one" / "a.png").skipped[0]


def test_training_images_are_not_scored_for_a_validation_split_that_cannot_be_read(tmp_path):
    coco(tmp_path / "annotations" / "train.json")
    picture(tmp_path / "train" / "a.png")
    put(tmp_path / "annotations" / "val.json", UNREAD["annotations/val.json"])
    with pytest.raises(InputError, match=r"val\.json: looks like the labels of val"):
        read(tmp_path)
    assert len(read(tmp_path, "train")) == len(read(tmp_path, format="coco")) == 1


def test_two_formats_are_refused_unless_a_description_settles_it(tmp_path):
    laid_out(tmp_path, "yolo")
    laid_out(tmp_path, "visdrone")
    with pytest.raises(InputError, match=r"as yolo \(.*labels.*as visdrone \(.*annotations.*--format"):
        read(tmp_path)
    assert read(tmp_path, format="visdrone").counts["car"] == 1
    assert read(yolo_folder(tmp_path)).counts["ship"] == 1


def coco(path, names=("a.png",), left=40):
    images = [{"id": at, "file_name": name} for at, name in enumerate(names)]
    annotations = [{"image_id": at, "category_id": 7, "bbox": [left, 30, 20, 20]} for at in range(len(names))]
    return put(path, json.dumps({**COCO, "images": images, "annotations": annotations}))


@pytest.mark.parametrize(
    ("right", "wrong", "written"),
    [
        ("val/images", "train/images", "a.png"),
        ("images/val2017", "images/train2017", "a.png"),
        ("images", "gt", "a.png"),
        ("val/images", "val/gt", "a.png"),
        ("images", "masks/val", "a.png"),
        ("images", "backup", "a.png"),
        ("val/images", "train/images", "D:\\old\\place\\A.PNG"),
        ("images/site2", "images/site1", "/gone/site2/a.png"),
    ],
)
def test_coco_takes_the_image_folder_that_the_evidence_names(tmp_path, right, wrong, written):
    file = coco(tmp_path / "annotations" / "instances_val.json", [written])
    picture(tmp_path / wrong / "a.png", seed=1)
    picture(tmp_path / right / "a.png")
    assert {read(data).samples[0].image.path for data in (tmp_path, file)} == {tmp_path / right / "a.png"}


def test_coco_refuses_two_image_folders_that_fit_alike(tmp_path):
    coco(tmp_path / "labels.json")
    picture(tmp_path / "day" / "a.png")
    picture(tmp_path / "night" / "a.png", seed=1)
    with pytest.raises(InputError, match=r"day.*night.*--images"):
        read(tmp_path)
    assert paths(read(tmp_path, images=tmp_path / "night")) == ["night/a.png"]


def test_coco_does_not_fill_a_gap_from_another_split(tmp_path):
    coco(tmp_path / "annotations" / "val.json", ["a.png", "b.png"])
    coco(tmp_path / "annotations" / "train.json", ["a.png", "b.png"])
    for name in ("train/a.png", "train/b.png", "val/a.png"):
        picture(tmp_path / name)
    with pytest.raises(InputError, match=r"val\.json: its image b\.png"):
        read(tmp_path)
    assert len(read(tmp_path, "train")) == 2


def test_stale_paths_do_not_list_a_folder_again_for_each_image(tmp_path, monkeypatch):
    listings, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listings.append(folder) or scandir(folder))
    for index in range(40):
        picture(tmp_path / "images" / f"{index}.png", 64, 64)
        put(tmp_path / "labels" / f"{index}.txt", ROW)
    names = [f"old/IMAGES/{index}.PNG" for index in range(40)]
    put(tmp_path / "val.txt", "\n".join(names))
    for data in (coco(tmp_path / "val.json", names), put(tmp_path / "data.yaml", "val: val.txt\nnames: [ship]")):
        listings.clear()
        assert (len(read(data)), 0 < len(listings) < 20) == (40, True)


def test_a_copied_annotation_file_is_read_once_and_an_edited_one_is_refused(tmp_path):
    picture(tmp_path / "images" / "a.png")
    shutil.copy(coco(tmp_path / "labels.json"), tmp_path / "labels (1).json")
    dataset = read(tmp_path)
    assert (len(dataset), dataset.counts, "labels (1).json" in dataset.skipped[0]) == (1, {"ship": 1}, True)
    coco(tmp_path / "labels (1).json", left=10)
    with pytest.raises(InputError, match=r"labels \(1\)\.json and .*labels\.json.*--labels"):
        read(tmp_path)
    assert read(tmp_path, labels="labels.json").samples[0].boxes.xyxy[0, 0] == 40


def listed(root, **splits):
    for stem in set("".join(splits.values())):
        picture(root / "JPEGImages" / f"{stem}.png", 64, 64)
        put(root / "Annotations" / f"{stem}.xml", VOC)
    for split, stems in splits.items():
        put(root / "ImageSets" / "Main" / f"{split}.txt", "\n".join(stems))
    return dataset_reader(root, {})


@pytest.mark.parametrize(
    ("splits", "asked", "expected"),
    [
        ({"trainval": "abc", "test": "de"}, None, ["abc", "de"]),
        ({"trainval": "abc", "test": "de"}, "test", ["abc", "de"]),
        ({"train": "ab", "val": "c", "trainval": "abc", "test": "de"}, None, ["abc", "de"]),
        ({"train": "ab", "val": "c", "trainval": "abc", "test": "de"}, "val", ["ab", "c"]),
        ({"train": "ab", "val": "c", "trainval": "abc"}, None, ["ab", "c"]),
        ({"val": "abc", "test": "de"}, "test", ["abc", "de"]),
        ({"train": "abc", "val": "cd"}, None, ["ab", "cd"]),
    ],
)
def test_no_scored_image_is_trained_on(tmp_path, splits, asked, expected):
    source = listed(tmp_path, **splits)
    parts = [*source.open_for_training(asked), source.open(asked)]
    assert ["".join(sample.id for sample in part.samples) for part in parts] == [*expected, expected[1]]


def test_doubts_about_splits_are_noted(tmp_path):
    source = listed(tmp_path, train="ab", val="c", trainval="abc", test="de")
    (tmp_path / "JPEGImages" / "e.png").unlink()
    (tmp_path / "Annotations" / "e.xml").unlink()
    assert "trained on val" in source.open("val").skipped[0]
    assert "1 of the images that it lists are missing, first e" in source.open().skipped[0]


def test_diors_image_folders_name_its_splits(tmp_path):
    for stem, folder in (("a", "JPEGImages-trainval"), ("b", "JPEGImages-test")):
        picture(tmp_path / folder / f"{stem}.jpg")
        put(tmp_path / "Annotations" / f"{stem}.xml", VOC)
    assert [part.samples[0].id for part in dataset_reader(tmp_path, {}).open_for_training()] == ["a", "b"]


def test_voc_counts_pixels_from_one(tmp_path):
    laid_out(tmp_path, "voc", lambda text: text.replace(">41<", ">0<"))
    dataset = read(tmp_path)
    assert (dataset.samples[0].boxes.xyxy.tolist(), "--voc-origin" in dataset.skipped[0]) == ([[0, 30, 60, 50]], True)
    assert read(tmp_path, voc_origin=0).samples[0].boxes.xyxy.tolist() == [[0, 31, 61, 51]]


def test_rolabelimg_and_cvat_turn_boxes_clockwise(tmp_path):
    picture(tmp_path / "a.png")
    box = "<robndbox><cx>32</cx><cy>32</cy><w>32</w><h>16</h><angle>0.523599</angle></robndbox>"
    turned = "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"
    upright = "<bndbox><xmin>16</xmin><ymin>24</ymin><xmax>48</xmax><ymax>40</ymax></bndbox>"
    for content in (box, upright + turned):
        put(tmp_path / "a.xml", f"<annotation><object><name>ship</name>{content}</object></annotation>")
        expected = [[[22.14, 17.07], [49.86, 33.07], [41.86, 46.93], [14.14, 30.93]]]
        np.testing.assert_allclose(read(tmp_path).samples[0].boxes.corners, expected, atol=0.01)
    put(tmp_path / "a.xml", ROLABELIMG.replace("1.5707963", "90"))
    with pytest.raises(InputError, match="radians"):
        read(tmp_path)


def test_dota_as_opendatalab_ships_it(tmp_path):
    picture(tmp_path / "val" / "images" / "part1" / "images" / "P1.png")
    put(tmp_path / "val" / "labelTxt-v1.0" / "labelTxt" / "P1.txt", DOTA)
    put(tmp_path / "val" / "labelTxt-v1.0" / "Val_Task2_gt" / "valset_reclabelTxt" / "P1.txt", DOTA.replace("40", "9"))
    dataset = read(tmp_path)
    assert (dataset.split, dataset.samples[0].boxes.xyxy.tolist()) == ("val", [[40, 30, 60, 50]])
    put(tmp_path / "val" / "labelTxt-v1.5" / "DOTA-v1.5_val" / "P1.txt", DOTA.replace("ship", "crane"))
    with pytest.raises(InputError, match=r"v1\.0.*v1\.5.*--labels"):
        read(tmp_path)
    assert [read(tmp_path, labels=version).names for version in ("v1.0", "v1.5")] == [("ship",), ("crane",)]


def test_fair1m_as_published(tmp_path):
    for images, labels in (("train/part1/images", "labelXml"), ("train/part2/images-1", "labelXmls")):
        put(picture(tmp_path / images / "0.tif").parents[1] / labels / "0.xml", FAIR1M)
    laid_out(tmp_path / "validation", "fair1m")
    train, val = dataset_reader(tmp_path, {}).open_for_training()
    assert (train.counts, len({sample.id for sample in train.samples}), val.split) == ({"ship": 2}, 2, "val")
    assert val.samples[0].boxes.corners.tolist() == [[[40, 30], [60, 30], [60, 50], [40, 50]]]
    laid_out(tmp_path / "validation", "fair1m", lambda text: text.replace("pixel", "geodegree"))
    with pytest.raises(InputError, match="not pixels"):
        read(tmp_path)


def test_two_image_folders_beside_one_of_labels(tmp_path):
    put(tmp_path / "labelTxt" / "a.txt", DOTA)
    picture(tmp_path / "images_day" / "a.png")
    picture(tmp_path / "images_night" / "a.png", seed=1)
    with pytest.raises(InputError, match=r"images_day.*images_night.*--images"):
        read(tmp_path)
    assert paths(read(tmp_path, images=tmp_path / "images_night")) == ["images_night/a.png"]
    picture(tmp_path / "images" / "a.png", seed=2)
    assert paths(read(tmp_path)) == ["images/a.png"]


@pytest.mark.parametrize(("points", "shape"), [("0.45 0.45 2 0.55 0.5 1", "[2, 3]"), ("0.45 0.45 0.55 0.5", "[2, 2]")])
def test_a_pose_row_is_its_box(tmp_path, points, shape):
    yolo_folder(tmp_path, f"0 0.5 0.5 0.2 0.25 {points}\n")
    with pytest.raises(InputError, match="kpt_shape"):
        read(tmp_path)
    put(tmp_path / "data.yaml", f"val: images\nnames: [ship]\nkpt_shape: {shape}\n")
    boxes = read(tmp_path).samples[0].boxes
    assert (boxes.xyxy.tolist(), boxes.corners) == ([[40, 30, 60, 50]], None)


def test_doubled_yolo_rows_count_once(tmp_path):
    dataset = read(yolo_folder(tmp_path, f"{ROW}0 0.50 .5 0.2 0.250\n1 0.5 0.5 0.2 0.25\n"))
    assert (dataset.counts, "1 of its rows repeat" in dataset.skipped[0]) == ({"ship": 1, "car": 1}, True)
    put(tmp_path / "attack.json", '{"format": 1, "complete": true}')  # a copy, perhaps of a format that counts both
    assert read(tmp_path).counts == {"ship": 2, "car": 1}


def test_stems_that_differ_in_case_keep_their_own_labels(tmp_path):
    picture(yolo_folder(tmp_path) / "images" / "A.png")
    if len(os.listdir(tmp_path / "images")) == 1:  # noqa: PTH208
        pytest.skip("this file system ignores letter case")
    assert [sample.boxes.labels.tolist() for sample in read(tmp_path).samples] == [[], [0]]
    put(tmp_path / "labels" / "A.txt", "1" + ROW[1:])
    assert [sample.boxes.labels.tolist() for sample in read(tmp_path).samples] == [[1], [0]]
    picture(tmp_path / "images" / "a.jpg")
    with pytest.raises(InputError, match="same stem"):
        read(tmp_path)


def test_an_image_that_cannot_be_decoded_is_named(tmp_path):
    put(yolo_folder(tmp_path) / "images" / "b.heic", "")
    put(tmp_path / "images" / "a.dng", "")
    assert "b.heic: is a kind of image that is not read" in "".join(read(tmp_path).skipped)
    put(tmp_path / "labels" / "b.txt", ROW)
    with pytest.raises(InputError, match=r"b\.heic: .*convert"):
        read(tmp_path)


def test_a_class_may_start_with_a_hash(tmp_path):
    laid_out(tmp_path, "yolo", lambda text: "1" + text[1:])
    put(tmp_path / "classes.txt", "# the classes\n#airplane\nship\n")
    assert read(tmp_path).counts == {"#airplane": 0, "ship": 1}


def test_a_description_with_only_a_count_of_classes(tmp_path):
    put(yolo_folder(tmp_path) / "data.yaml", "val: images\nnc: 2\n")
    assert read(tmp_path).counts == {"class_0": 1, "class_1": 0}
    put(tmp_path / "classes.txt", "ship\ncar\n")
    assert read(tmp_path).counts == {"ship": 1, "car": 0}


def test_a_path_that_fits_two_folders_is_refused(tmp_path):
    yolo_folder(tmp_path / "valid")
    put(yolo_folder(tmp_path / "set" / "valid").parent / "data.yaml", "val: ../valid/images\nnames: [ship]")
    with pytest.raises(InputError, match="its val could be"):
        read(tmp_path / "set")


def test_separators_count_only_within_numbers(tmp_path):
    assert read(yolo_folder(tmp_path, names="[1.1, 11, 1-1, 1, -1]")).names == ("1.1", "11", "1-1", "1", "-1")
    assert plain("Boeing 737-800") == plain("boeing_737_800") == plain("Boeing737 800")
    assert "'T-80' and 't80' are read as one" in read(yolo_folder(tmp_path, names="[T-80, t80]")).skipped[0]


def test_a_mistyped_name_in_the_class_map_is_refused_but_not_one_of_another_split(tmp_path):
    laid_out(tmp_path / "val", "dota")
    laid_out(tmp_path / "train", "dota", lambda text: text.replace("ship", "Small Vehicle"))
    assert advyolo.data(tmp_path, split="val", class_map="small-vehicle=car")["classes"] == {"ship": 1}
    with pytest.raises(InputError, match="'smal-vehicle'; did you mean 'Small Vehicle'"):
        advyolo.data(tmp_path, split="val", class_map="smal-vehicle=car")


def test_a_first_row_is_never_lost_as_a_title(tmp_path):
    laid_out(tmp_path, "nwpu", lambda text: "（1，2），（30，40），1\n" + text)
    assert read(tmp_path, "all").samples[0].boxes.xyxy[0].tolist() == [1, 2, 30, 40]
    for row in ("[1,2],[30,40],1", "x=1 y=2 w=30 h=40"):
        laid_out(tmp_path, "nwpu", lambda text, row=row: f"{row}\n{text}")
        with pytest.raises(InputError, match="line 1"):
            read(tmp_path, "all")
    laid_out(tmp_path, "nwpu", lambda text: f"Exported 2024-05-01 10:30:00\n#{text}{text}")
    assert len(read(tmp_path, "all").skipped) == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_latin_1_file_name_goes_through_every_command(tmp_path, cli, suffix):
    from analytic import dataset, scene, squares
    from test_rasters import PLACE, raster

    data, stem = dataset(tmp_path / "data", 4), os.fsdecode(b"caf\xe9")
    (data / "images" / "0.png").rename(data / "images" / f"{stem}.png")
    if suffix == "tif":
        raster(tmp_path / "a.tif", scene(0)[0], **PLACE).rename(data / "images" / f"{stem}.tif")
        (data / "images" / f"{stem}.png").unlink()
    (data / "labels" / "0.txt").rename(data / "labels" / f"{stem}.txt")
    picture(data / "images" / f"{stem}2.png", 64, 64)
    found = cli("data", data, "--json", "--draw", tmp_path / "drawn").json
    assert (found["boxes"], "café2.png" in found["skipped"][0]) == (16, True)
    advyolo.attack(data, squares(), tmp_path / "copy", eps=1, steps=1)
    assert (tmp_path / "copy" / "images" / f"café.{suffix}").exists()
    assert advyolo.evaluate(tmp_path / "copy", squares())["squares"]["map"] > 0.9
    advyolo.audit(data, squares(), tmp_path / "audit", attacks=False, condition="blur:1")
    for path in tmp_path.rglob("*.json"):
        json.dumps(json.loads(path.read_bytes()), ensure_ascii=False).encode()
