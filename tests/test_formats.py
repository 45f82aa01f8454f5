"""Each label format: its right values, and the same values however people save the file."""

import json
import random

import numpy as np
import pytest
from helpers import fingerprint, picture, put, yolo_folder
from hypothesis import given, strategies as st

import advyolo
from advyolo.core import parsing
from advyolo.core.boxes import CROWD, DIFFICULT, OBJECT
from advyolo.core.classes import ClassMap
from advyolo.core.errors import InputError
from advyolo.datasets.reading import DatasetReader

VOC = (
    "<annotation><object><name>ship</name><difficult>0</difficult>\n"
    "<bndbox><xmin>41</xmin><ymin>31</ymin><xmax>61</xmax><ymax>51</ymax></bndbox></object>\n</annotation>\n"
)
COCO = {
    "images": [{"id": 0, "file_name": "a.png", "width": 100, "height": 80}],
    "annotations": [{"id": 0, "image_id": 0, "category_id": 7, "bbox": [40, 30, 20, 20]}],
    "categories": [{"id": 7, "name": "ship"}],
}
FAIR1M = (
    "<annotation><size><width>100</width><height>80</height></size><objects>\n<object><coordinate>pixel</coordinate>"
    "<possibleresult><name>ship</name></possibleresult>\n<points>"
    + "".join(f"<point>{x}.000000,{y}.000000</point>" for x, y in [(40, 30), (60, 30), (60, 50), (40, 50), (40, 30)])
    + "</points></object>\n</objects></annotation>\n"
)
ROLABELIMG = (
    "<annotation><object><type>robndbox</type><name>ship</name>\n"
    "<robndbox><cx>50</cx><cy>40</cy><w>20</w><h>20</h><angle>1.5707963</angle></robndbox></object>\n</annotation>\n"
)
SQUARE = {"type": "Polygon", "coordinates": [[[40, 30], [60, 30], [60, 50], [40, 50], [40, 30]]]}
LABELME = {"shapes": [{"label": "ship", "shape_type": "rectangle", "points": [[60, 30], [40, 50]]}]}
CVAT = (
    '<annotations>\n<image id="0" name="a.png" width="100" height="80">\n'
    '<box label="ship" xtl="40.00" ytl="30.00" xbr="60.00" ybr="50.00"/>\n</image>\n</annotations>\n'
)


def collection(**properties):
    features = [{"type": "Feature", "properties": properties, "geometry": SQUARE}]
    return json.dumps({"type": "FeatureCollection", "features": features}, indent=1)


# Each holds one object at (40, 30, 60, 50): the image, the label file, and its content.
LAYOUTS = {
    "yolo": ("images/a.png", "labels/a.txt", "0 0.5 0.5 0.2 0.25\n"),
    "nwpu": ("positive image set/001.jpg", "ground truth/001.txt", "( 40, 30),(60,50),2\n"),
    "dota": ("images/a.png", "labelTxt/a.txt", "imagesource:x\ngsd:0.2\n40 30 60 30 60 50 40 50 ship 0\n"),
    "visdrone": ("images/a.png", "annotations/a.txt", "40,30,20,20,1,4,0,0\n"),
    "voc": ("JPEGImages/a.png", "Annotations/a.xml", VOC),
    "coco": ("images/a.png", "annotations/instances.json", json.dumps(COCO, indent=1)),
    "fair1m": ("images/a.tif", "labelXml/a.xml", FAIR1M),
    "rolabelimg": ("a.png", "a.xml", ROLABELIMG),
    "labelme": ("a.png", "a.json", json.dumps(LABELME, indent=1)),
    "cvat": ("images/a.png", "annotations.xml", CVAT),
    "geojson": ("a.tif", "a.geojson", collection(label="ship")),
    "xview": (
        "train_images/5.tif",
        "xView_train.geojson",
        collection(image_id="5.tif", type_id=50, bounds_imcoords="40,30,60,50"),
    ),
}
ANY_FILE = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: text.replace("\n", "\n\n  \n"),
    "upper case": str.upper,
}
ROWS = {
    "tabs": lambda text: text.replace(",", " ").replace(" ", "\t"),
    "commas": lambda text: text.replace(" ", ","),
    "semicolons": lambda text: text.replace(",", " ").replace(" ", ";"),
    "decimal commas": lambda text: text.replace(",", " ").replace(" ", ";").replace(".", ","),
    "title": lambda text: "Labels of survey 12\n" + text,
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "empty cells": lambda text: text + ",,,,\n",
}
SAVES = [(name, how) for name in LAYOUTS for how in [*ANY_FILE, *(ROWS if LAYOUTS[name][1].endswith("txt") else ())]]


def laid_out(root, name, change=str):
    image, labels, text = LAYOUTS[name]
    picture(root / image)
    return put(root / labels, change(text))


@pytest.mark.parametrize(("name", "how"), SAVES)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, name, how):
    laid_out(tmp_path, name, (ANY_FILE | ROWS)[how])
    dataset = DatasetReader(tmp_path).open("all")
    assert dataset.format == name.replace("rolabelimg", "voc")
    np.testing.assert_allclose(dataset.samples[0].boxes.xyxy, [[40, 30, 60, 50]], atol=1e-4)
    assert [key.lower() for key, count in dataset.counts.items() if count] == [
        {"yolo": "0", "visdrone": "car", "xview": "yacht"}.get(name, "ship")
    ]


@pytest.mark.parametrize("name", LAYOUTS)
def test_folders_and_suffixes_in_upper_case(tmp_path, name):
    image, labels, text = LAYOUTS[name]
    picture(tmp_path / image.upper())
    put(tmp_path / labels.upper(), text)
    assert advyolo.data(tmp_path)["boxes"] == 1


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("yolo", "0 0.5 0.5 0.2", "found 4 values"),
        ("yolo", "0 0.5 0.5 0.2 0.2 0.9", "found 6 values"),
        ("yolo", "0 50 50 20 20", "fractions"),
        ("yolo", "0 0.5 nan 0.2 0.2", "not a number"),
        ("yolo", "0 0.5 0.5 -0.2 0.2", "negative"),
        ("yolo", "1.5 0.5 0.5 0.2 0.2", "whole number"),
        ("yolo", "some words", "found 2 values"),
        ("nwpu", "(1,2),(3,4),11", "class 11"),
        ("nwpu", "(1,2),(3", "found 3 values"),
        ("visdrone", "#DIV/0!,2,3,4,1,1,0,0", "not a number"),
        ("dota", "1 2 3 4 5 6 7 ship 0", "not a number"),
        ("dota", "1 2 3 4 5 6 7 8 ship 1 checked", "found 'ship 1 checked'"),
        ("visdrone", "1,2,3,4,1,12,0,0", "category 12"),
    ],
)
def test_a_malformed_row_names_its_file_line_and_cause(tmp_path, name, row, cause):
    path = laid_out(tmp_path, name, lambda text: f"{text}{row}\n")
    with pytest.raises(InputError, match=f"{path.name}, line {len(path.read_text().splitlines())}: .*{cause}"):
        DatasetReader(tmp_path).open("all")


@pytest.mark.parametrize("text", ["ship 0.5 0.5 0.2 0.2\n0 0.5 0.5 0.2 0.2\n", "not a label\n", "2 0.5 0.5 0.2 0.2\n"])
def test_a_bad_first_row_is_no_title(tmp_path, text):
    with pytest.raises(InputError, match=r"a\.txt, line 1"):
        advyolo.data(yolo_folder(tmp_path, text))


def test_utf_16_is_refused_with_its_cause(tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        advyolo.data(yolo_folder(tmp_path, "0 0.5 0.5 0.2 0.2\n".encode("utf-16")))


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=9), st.sampled_from([" ", "\t", ",", ", ", ";", " ; ", "|"]))
def test_numbers_survive_any_separator(values, separator):
    assert [parsing.number(field) for field in parsing.split_row(separator.join(map(repr, values)))] == values


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
@given(st.integers(0, 600), st.text(max_size=4))
def test_a_corrupted_file_is_read_or_refused_but_never_crashes(tmp_path_factory, name, at, junk):
    root = tmp_path_factory.mktemp("fuzz")
    laid_out(root, name, lambda text: text[: at % len(text)] + junk + text[at % len(text) + 1 :])
    try:
        boxes = DatasetReader(root).open("all").samples[0].boxes
    except InputError as error:
        assert str(root) in str(error)
    else:
        assert (boxes.areas > 0).all()


def test_yolo_polygons_and_oriented_boxes(tmp_path):
    rows = "0 0.5 0.25 0.7 0.5 0.5 0.75 0.3 0.5\n1 0.1 0.1 0.3 0.1 0.2 0.5\n"
    boxes = DatasetReader(yolo_folder(tmp_path, rows)).open().samples[0].boxes
    np.testing.assert_allclose(boxes.xyxy, [[30, 20, 70, 60], [10, 8, 30, 40]], atol=1e-4)
    np.testing.assert_allclose(boxes.corners[0], [[50, 20], [70, 40], [50, 60], [30, 40]], atol=1e-4)


@pytest.mark.parametrize(
    "description",
    [
        "val: ../valid/images",
        "path: /gone/away\nval: valid/images",
        "path: C:\\Users\\me\\set\nval: valid\\images",
        "VAL: /content/export-3/valid/images",
        "val: [valid/images]\ntest: ../test/images\ndownload: touch ran",
        "val: list.txt",
    ],
)
def test_stale_paths_in_data_yaml(tmp_path, description):
    yolo_folder(tmp_path / "valid")
    put(tmp_path / "list.txt", "./valid/images/a.png\r\n")
    put(tmp_path / "data.yaml", f"{description}\nnames:\n  1: 007\n  0: no\n")
    before = fingerprint(tmp_path)
    assert DatasetReader(tmp_path).open("val").counts == {"no": 1, "007": 0}
    assert fingerprint(tmp_path) == before


def test_a_dataset_without_objects_says_where_we_looked(tmp_path):
    (yolo_folder(tmp_path) / "labels" / "a.txt").unlink()
    with pytest.raises(InputError, match=r"no objects.*read as yolo.*a\.png: has no label file"):
        advyolo.data(tmp_path)


def test_labels_in_an_unknown_layout_are_not_taken_for_none(tmp_path):
    picture(tmp_path / "a.png")
    put(tmp_path / "marks" / "a.txt", "0 0.5 0.5 0.2 0.2\n")
    with pytest.raises(InputError, match="looks like labels"):
        advyolo.data(tmp_path)
    assert advyolo.data(tmp_path, format="images")["images"] == 1


def test_voc_splits_and_difficult_objects(tmp_path):
    laid_out(tmp_path, "voc")
    picture(tmp_path / "JPEGImages" / "b.png")
    put(tmp_path / "Annotations" / "b.xml", VOC.replace("<difficult>0", "<difficult>1"))
    put(tmp_path / "ImageSets" / "Main" / "train.txt", "a\r\n")
    put(tmp_path / "ImageSets" / "Main" / "val.txt", "\ufeffb\n")
    train, val = DatasetReader(tmp_path).open_for_training()
    assert [(s.id, s.boxes.kinds.tolist()) for s in (*train.samples, *val.samples)] == [
        ("a", [OBJECT]),
        ("b", [DIFFICULT]),
    ]


def test_coco_crowds_images_elsewhere_and_a_wrong_size(tmp_path):
    content = {**COCO, "annotations": [*COCO["annotations"], {**COCO["annotations"][0], "iscrowd": 1}]}
    path = put(tmp_path / "here" / "labels.json", json.dumps(content))
    picture(tmp_path / "there" / "a.png")
    with pytest.raises(InputError, match="--images"):
        advyolo.data(path)
    assert DatasetReader(path, images=tmp_path / "there").open().samples[0].boxes.kinds.tolist() == [OBJECT, CROWD]
    picture(tmp_path / "there" / "a.png", 50, 40)
    with pytest.raises(InputError, match="states 100×80"):
        advyolo.data(path, images=tmp_path / "there")


def test_nwpu_negatives_get_their_own_ids_and_split(tmp_path):
    laid_out(tmp_path / "NWPU VHR-10 dataset", "nwpu")
    for number in range(1, 151):
        picture(tmp_path / "NWPU VHR-10 dataset" / "negative image set" / f"{number:03}.jpg", 8, 8)
    rng, positives, negatives = random.Random(2026), list(range(1, 651)), list(range(1, 151))
    rng.shuffle(positives)
    rng.shuffle(negatives)
    everything, train = (DatasetReader(tmp_path).open(split) for split in ("all", "train"))
    assert len({sample.id for sample in everything.samples}) == 151
    assert [s.id for s in everything.samples[:3]] == ["positive-image-set_001", "negative-image-set_001", "002"]
    assert {int(s.image.path.stem) for s in train.samples if not len(s.boxes)} == set(negatives[27:])


def test_a_dataset_without_splits_holds_out_a_fifth_for_training(tmp_path):
    for index in range(10):
        picture(tmp_path / "images" / f"{index}.png")
        put(tmp_path / "labelTxt" / f"{index}.txt", LAYOUTS["dota"][2])
    train, val = ({s.id for s in part.samples} for part in DatasetReader(tmp_path).open_for_training())
    assert (len(train), len(val), train & val) == (8, 2, set())


def test_a_class_map_renames_merges_and_drops(tmp_path):
    yolo_folder(tmp_path, "0 .5 .5 .2 .2\n1 .5 .5 .2 .2\n2 .5 .5 .2 .2\n", "[Small_Ship, boat, car]")
    assert advyolo.data(tmp_path, class_map=["small ship=boat", "car="])["classes"] == {"boat": 2}
    file = put(tmp_path / "map.yml", "small\u00a0ship: boat\r\nCAR:\r\n")
    assert (
        ClassMap.parse(file)
        == ClassMap.parse("small ship=boat,car=")
        == ClassMap.parse({"SmallShip": "boat", "car": None})
    )


def test_a_misnamed_class_in_a_results_file_is_not_scored_as_never_found(tmp_path):
    yolo_folder(tmp_path / "data", "0 .5 .5 .2 .25\n1 .5 .5 .2 .25\n")
    rows = [{"image_id": "a", "category_name": name, "bbox": [40, 30, 20, 20], "score": 1} for name in ("boat", "Car")]
    results = put(tmp_path / "found.json", json.dumps(rows))
    with pytest.raises(InputError, match=r"'boat'.*'ship'"):
        advyolo.evaluate(tmp_path / "data", results)
    assert advyolo.evaluate(tmp_path / "data", results, class_map="boat=ship")["found"]["map"] == 1
    assert advyolo.evaluate(tmp_path / "data", results, class_map="boat=")["found"]["map"] == 0.5
