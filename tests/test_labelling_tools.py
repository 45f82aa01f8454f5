"""What labelling tools save: LabelMe, X-AnyLabeling, Darknet's layout, and CVAT's exports."""

import json

import cv2
import numpy as np
import pytest
from helpers import picture, put
from hypothesis import given, strategies as st
from test_formats import COCO, LAYOUTS, VOC, laid_out
from test_layouts import paths, read

from advyolo.core.boxes import CROWD, DIFFICULT, OBJECT
from advyolo.core.errors import InputError
from advyolo.datasets.labels import turned, upright

ROW = LAYOUTS["yolo"][2]
DIAMOND = [[50, 20], [70, 40], [50, 60], [30, 40]]


def shape(shape_type, points, label="ship", **more):
    return {"label": label, "shape_type": shape_type, "points": points, **more}


def labelme(path, *shapes, **more):
    return put(path, json.dumps({"version": "5.5.0", "shapes": list(shapes), "imageData": None, **more}))


def cvat(root, *shapes):
    picture(root / "images" / "a.png")
    put(root / "annotations.xml", f'<annotations><image name="a.png">{"".join(shapes)}</image></annotations>')
    return read(root)


@pytest.mark.parametrize(
    ("folder", "format", "counts"), [("labelme", "labelme", {"ship": 6}), ("cvat-yolo-1.1", "darknet", {"car": 6})]
)
def test_reported_exports(real, folder, format, counts):
    dataset = read(real.parent / "cases" / folder)
    assert (dataset.format, len(dataset), dataset.counts, dataset.skipped) == (format, 3, counts, ())


@pytest.mark.parametrize("folder", ["cvat-coco", "cvat-voc"])
def test_reported_turned_boxes_of_cvat(real, folder):
    boxes = read(real.parent / "cases" / folder).samples[0].boxes
    np.testing.assert_allclose(boxes.xyxy, [[141.34, 108.40, 258.66, 291.60]], atol=0.01)


@given(st.floats(-360, 360), st.integers(1, 200), st.integers(1, 200))
def test_a_turned_box_has_opencvs_corners(degrees, width, height):
    label = turned(upright("ship", 10, 20, 10 + width, 20 + height), degrees or 360)
    expected = cv2.boxPoints(((10 + width / 2, 20 + height / 2), (width, height), degrees))
    distances = np.linalg.norm(np.reshape(label.corners, (4, 1, 2)) - expected, axis=2)
    assert distances.min(1).max() < 1e-2


@pytest.mark.parametrize(
    ("drawn", "box", "corners"),
    [
        (shape("rectangle", [[60, 50], [40, 30]]), [40, 30, 60, 50], None),
        (shape("rectangle", [[40, 30], [60, 30], [60, 50], [40, 50]]), [40, 30, 60, 50], None),
        (shape("rotation", DIAMOND, direction=0.785), [30, 20, 70, 60], DIAMOND),
        (shape("oriented_rectangle", DIAMOND), [30, 20, 70, 60], DIAMOND),
        (shape(None, [[10, 10], [30, 12], [20, 40]]), [10, 10, 30, 40], None),
        (shape("circle", [[50, 40], [53, 44]]), [45, 35, 55, 45], None),
    ],
)
def test_labelmes_shapes(tmp_path, drawn, box, corners):
    picture(tmp_path / "a.png")
    labelme(tmp_path / "a.json", drawn)
    boxes = read(tmp_path).samples[0].boxes
    assert boxes.xyxy.tolist() == [box]
    assert (None if boxes.corners is None else boxes.corners[0].tolist()) == corners


def test_labelmes_groups_flags_and_shapes_that_are_no_objects(tmp_path):
    picture(tmp_path / "a.png")
    labelme(
        tmp_path / "a.json",
        shape("polygon", [[10, 10], [20, 10], [15, 20]], group_id=0),
        shape("polygon", [[30, 10], [40, 10], [35, 25]], group_id=0),
        shape("rectangle", [[1, 1], [9, 9]], group_id=0, difficult=True),
        shape("point", [[5, 5]], "bow", group_id=0),
        shape("polygon", [[60, 60], [90, 60], [70, 70]], "__ignore__"),
    )
    dataset = read(tmp_path)
    boxes = dataset.samples[0].boxes
    assert boxes.xyxy.tolist() == [[10, 10, 40, 25], [1, 1, 9, 9], [60, 60, 90, 70]]
    assert (boxes.kinds.tolist(), dataset.names) == ([OBJECT, DIFFICULT, CROWD], ("ship",))
    assert ["point shapes" in note for note in dataset.skipped] == [True]
    labelme(tmp_path / "a.json", shape("rotation", DIAMOND[:2]))
    with pytest.raises(InputError, match=r"a\.json, shape 1: a 'rotation' of 2 points"):
        read(tmp_path)


def test_labelmes_files_pair_by_stem_and_else_by_image_path(tmp_path):
    box = shape("rectangle", [[40, 30], [60, 50]])
    for name in ("images/val/a.png", "images/val/b.png", "images/train/c.png"):
        picture(tmp_path / name)
    labelme(tmp_path / "annotations/val/a.json", box, imagePath="..\\..\\renamed since.png")
    labelme(tmp_path / "annotations/val/second.json", box, box, imagePath="..\\..\\images\\val\\b.png")
    labelme(tmp_path / "annotations/train/c.json")
    dataset = read(tmp_path)
    assert (dataset.split, [len(sample.boxes) for sample in dataset.samples]) == ("val", [1, 2])
    labelme(tmp_path / "annotations/val/a.json", box, imagePath="../../images/val/b.png")
    with pytest.raises(InputError, match=r"could label a\.png, by its name, or b\.png"):
        read(tmp_path)


def test_a_tools_working_files_give_way_to_labels_converted_from_them(tmp_path):
    laid_out(tmp_path, "yolo")
    labelme(tmp_path / "images" / "a.json", shape("rectangle", [[1, 1], [9, 9]]))
    dataset = read(tmp_path)
    assert (dataset.format, "a.json" in dataset.skipped[0]) == ("yolo", True)
    assert read(tmp_path, format="labelme").samples[0].boxes.xyxy.tolist() == [[1, 1, 9, 9]]


@pytest.mark.parametrize(
    ("data_file", "lists", "images", "labels", "prefix"),
    [
        ("obj.data", ".", "obj_data", "obj_data", "data/"),
        ("data/obj.data", "data", "data/obj", "data/obj", ""),
        ("cfg/obj.data", "data", "data/JPEGImages", "data/labels", "/home/me/darknet/"),
        ("obj.data", ".", "images", "labels", "C:\\darknet\\"),
    ],
)
def test_darknets_lists_give_the_splits(tmp_path, data_file, lists, images, labels, prefix):
    options = "classes= 2\r\ntrain  = data/train.txt\r\nvalid = data/test.txt\r\n#test = x\r\nnames = data/obj.names"
    put(tmp_path / data_file, options)
    put(tmp_path / lists / "obj.names", "ship\ncar\n")
    for stem, image_list in (("a", "train.txt"), ("b", "test.txt")):
        picture(tmp_path / images / f"{stem}.jpg")
        put(tmp_path / labels / f"{stem}.txt", "1" + ROW[1:])
        put(tmp_path / lists / image_list, f"{prefix}{images}/{stem}.jpg\n")
    for dataset in (read(tmp_path), read(tmp_path / data_file), read(tmp_path, format="yolo")):
        assert ([sample.id for sample in dataset.samples], dataset.counts) == (["b"], {"ship": 0, "car": 1})
        assert (dataset.split, dataset.skipped) == ("val", ())
    put(tmp_path / lists / "obj.names", "Classes\nship\ncar\n")
    with pytest.raises(InputError, match=r"classes is 2, but .* has 3 names"):
        read(tmp_path)


@pytest.mark.parametrize("class_list", ["classes.txt", "_darknet.labels", "obj.names"])
def test_yolos_rows_beside_their_images(tmp_path, class_list):
    for split in ("train", "valid"):
        picture(tmp_path / split / "a.jpg")
        put(tmp_path / split / "a.txt", ROW)
        put(tmp_path / split / class_list, "ship\n")
    dataset = read(tmp_path)
    assert (paths(dataset), dataset.counts, dataset.skipped) == (["valid/a.jpg"], {"ship": 1}, ())


def test_cvats_shapes(tmp_path):
    dataset = cvat(
        tmp_path,
        '<box label="ship" xtl="30" ytl="35" xbr="70" ybr="45" rotation="90.00"/>',
        '<polygon label="ship" points="10,10;20,10;15,20" group_id="3"/>',
        '<mask label="ship" rle="0, 100" left="30" top="10" width="10" height="15" group_id="3"/>',
        '<ellipse label="tank" cx="50" cy="40" rx="20" ry="5" rotation="90">'
        '<attribute name="difficult">true</attribute></ellipse>',
        '<polyline label="road" points="0,0;9,9"/><tag label="cloudy"/>',
    )
    boxes = dataset.samples[0].boxes
    np.testing.assert_allclose(boxes.xyxy, [[45, 20, 55, 60], [10, 10, 40, 25], [45, 20, 55, 60]], atol=1e-4)
    assert (dataset.counts, boxes.kinds.tolist()) == ({"ship": 2, "tank": 1}, [OBJECT, OBJECT, DIFFICULT])
    assert ["polyline" in note for note in dataset.skipped] == [True]
    with pytest.raises(InputError, match=r"image a\.png, shape 1: 'xbr' is missing"):
        cvat(tmp_path, '<box label="ship" xtl="30" ytl="35"/>')


def test_a_cvat_projects_subsets_and_its_export_for_video(tmp_path):
    images = ""
    for subset, left in (("Train", 10), ("Validation", 20), ("night", 30)):
        picture(tmp_path / "images" / subset / "a.png")
        images += (
            f'<image name="a.png" subset="{subset}"><box label="ship" xtl="{left}" ytl="1" xbr="50" ybr="9"/></image>'
        )
    put(tmp_path / "annotations.xml", f"<annotations>{images}</annotations>")
    assert [read(tmp_path, split).samples[0].boxes.xyxy[0, 0] for split in ("train", None, "night")] == [10, 20, 30]
    assert paths(read(tmp_path)) == ["images/Validation/a.png"]
    put(tmp_path / "annotations.xml", '<annotations><track label="ship"><box frame="0" xtl="1"/></track></annotations>')
    with pytest.raises(InputError, match="export it as 'CVAT for images'"):
        read(tmp_path)
    put(tmp_path / "annotations.xml", "")
    with pytest.raises(InputError, match=r"annotations\.xml: looks like labels"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("header", "left"),
    [
        ("<source><database>Unknown</database><annotation>Unknown</annotation></source>", 41),
        ("<source><database>Unknown</database></source><size><depth/></size>", 41),
        ("<source><database>Unknown</database></source><size><depth>3</depth></size>", 40),  # labelImg's
    ],
)
def test_cvats_voc_counts_from_zero(tmp_path, header, left):
    laid_out(tmp_path, "voc", lambda _: VOC.replace("<object>", f"{header}<object>"))
    assert read(tmp_path).samples[0].boxes.xyxy[0, 0] == left
    assert read(tmp_path, voc_origin=1).samples[0].boxes.xyxy[0, 0] == 40


@pytest.mark.parametrize(("segmentation", "box"), [([], [45, 20, 55, 60]), ({"counts": [1]}, [30, 35, 70, 45])])
def test_cvats_coco_turns_only_rectangles(tmp_path, segmentation, box):
    more = {"bbox": [30, 35, 40, 10], "segmentation": segmentation, "attributes": {"rotation": 90}}
    laid_out(tmp_path, "coco", lambda _: json.dumps({**COCO, "annotations": [COCO["annotations"][0] | more]}))
    np.testing.assert_allclose(read(tmp_path).samples[0].boxes.xyxy, [box], atol=1e-4)


def test_cvats_export_for_ultralytics(tmp_path):
    for subset in ("Train", "Validation"):
        picture(tmp_path / "images" / subset / "a.png")
        put(tmp_path / "labels" / subset / "a.txt", ROW)
        put(tmp_path / f"{subset}.txt", f"data/images/{subset}/a.png\n")
    put(tmp_path / "data.yaml", "Train: Train.txt\nValidation: Validation.txt\nnames:\n  0: ship\npath: .\n")
    dataset = read(tmp_path)
    assert (paths(dataset), dataset.counts, dataset.skipped) == (["images/Validation/a.png"], {"ship": 1}, ())
