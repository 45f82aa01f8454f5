"""What is written reads back the same: a copy at ε = 0 scores as its original, and no pixel exceeds ε."""

import json

import numpy as np
import pytest
from analytic import squares
from helpers import picture, put
from hypothesis import given, settings, strategies as st
from test_rasters import PLACE, raster

import advyolo
from advyolo.core.boxes import Boxes
from advyolo.datasets import writing
from advyolo.datasets.framing import Framing
from advyolo.datasets.reading import DatasetReader
from advyolo.engine.scoring import score

WIDTH, HEIGHT = 240, 160
NAMES = ("ship", "car")


def quad(left, top, right, bottom):
    return [left + 9, top, right + 4, top + 7, right - 9, bottom, left - 4, bottom - 7]


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def spaced(values):
    return " ".join(map(str, values))


def voc(box, label, odd):
    sides = tags(**dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)))
    return tags(object=tags(name=NAMES[label], difficult=odd, bndbox=sides))


def rolabelimg(box, label, odd):
    turned = tags(cx=box[0], cy=box[1], w=box[2] - box[0], h=box[3] - box[1], angle=0.4)
    return tags(object=tags(name=NAMES[label], robndbox=turned)) if odd else voc(box, label, 0)


def hrsc(box, label, odd):
    sides = dict(zip(("box_xmin", "box_ymin", "box_xmax", "box_ymax"), box, strict=True))
    turned = {"mbox_cx": box[0], "mbox_cy": box[1], "mbox_w": 400, "mbox_h": 20, "mbox_ang": 0.7}
    return tags(HRSC_Object=tags(Class_ID=100000001 + label, difficult=odd, **sides, **turned))


def fair1m(box, label, odd):
    points = "".join(tags(point=f"{x},{y}") for x, y in np.reshape(quad(*box), (4, 2)))
    return tags(object=tags(possibleresult=tags(name=NAMES[label]), points=points))


def yolo(box, label, odd):
    left, top, right, bottom = box
    values = quad(*box) if odd else [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    return f"{label} {spaced((np.reshape(values, (-1, 2)) / (WIDTH, HEIGHT)).ravel())}\n"


def feature(box, label, odd):
    about = {"class": NAMES[label]}
    return {
        "properties": about,
        "geometry": {"type": "Polygon", "coordinates": [np.reshape(quad(*box), (4, 2)).tolist()]},
    }


def sides(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


# For each format with a file for each image: the images' folder, the file, its frame, and one object.
EACH = {
    "yolo": ("images", "labels/{}.txt", "{}", yolo),
    "nwpu": ("positive image set", "ground truth/{}.txt", "{}", lambda box, label, _: f"{spaced(box)} {label + 1}\n"),
    "dota": ("images", "labelTxt/{}.txt", "{}", lambda box, label, odd: f"{spaced(quad(*box))} {NAMES[label]} {odd}\n"),
    "visdrone": ("images", "annotations/{}.txt", "{}", lambda b, n, odd: f"{spaced(sides(b))} {n} {n + 1 - odd} 0 0\n"),
    "voc": ("JPEGImages", "Annotations/{}.xml", "<annotation>{}</annotation>", voc),
    "rolabelimg": (".", "{}.xml", "<annotation>{}</annotation>", rolabelimg),
    "hrsc2016": ("AllImages", "Annotations/{}.xml", "<HRSC_Image>{}</HRSC_Image>", hrsc),
    "fair1m": ("images", "labelXml/{}.xml", "<annotation>{}</annotation>", fair1m),
}


def lay_out(root, name, scenes):
    rows = [(stem, *row) for stem, objects in scenes.items() for row in objects]
    folder, file, frame, one = EACH.get(name, ("images", None, None, None))
    for stem, objects in scenes.items():
        picture(root / folder / f"{stem}.bmp", WIDTH, HEIGHT)
        if file:
            put(root / file.format(stem), frame.format("".join(one(*row) for row in objects)))
        elif name == "geojson":
            put(root / f"{stem}.geojson", json.dumps({"features": [feature(*row) for row in objects]}))
    if name == "coco":
        content = {
            "images": [{"id": stem, "file_name": f"{stem}.bmp"} for stem in scenes],
            "categories": [{"id": at, "name": name} for at, name in enumerate(NAMES)],
            "annotations": [
                {"image_id": stem, "category_id": label, "bbox": sides(box), "iscrowd": odd, "area": 9 * box[2]}
                for stem, box, label, odd in rows
            ],
        }
        put(root / "labels.json", json.dumps(content))
    if name == "xview":
        about = [{"image_id": f"{s}.bmp", "type_id": 11 + n, "bounds_imcoords": spaced(box)} for s, box, n, _ in rows]
        put(root / "xView_train.geojson", json.dumps({"features": [{"properties": row} for row in about]}))
    return root


@pytest.mark.slow
@pytest.mark.parametrize("name", [*EACH, "coco", "geojson", "xview"])
@settings(max_examples=6)
@given(seed=st.integers(0, 2**32), imgsz=st.sampled_from([97, 640]), oriented=st.booleans())
def test_a_copy_scores_exactly_as_its_original(tmp_path_factory, name, seed, imgsz, oriented):
    rng, root = np.random.default_rng(seed), tmp_path_factory.mktemp("copy")

    def objects():
        corners = rng.integers(-10, (WIDTH - 20, HEIGHT - 20), (6, 2))
        boxes = np.hstack([corners, corners + rng.choice([20, 32, 50, 96, 99], (6, 2))]).tolist()
        rows = [(box, at % 2, int(at > 3)) for at, box in enumerate(boxes)]
        return [*rows, rows[1]]

    original = DatasetReader(lay_out(root / "data", name, {stem: objects() for stem in ("b", "a-1", "a")})).open("all")
    framing = Framing(imgsz)
    for sample in original.samples:
        writing.write_image(root / "copy", sample, framing.pixels(sample))
    writing.write_all_labels(root / "copy", original, framing)
    copy, found = DatasetReader(root / "copy").open(), {}
    for sample in original.samples:
        truth = framing.boxes(sample).objects
        shift = rng.normal(0, imgsz / 200, (len(truth), 1, 2)).clip(-2, 2)
        corners = truth.polygons + shift if oriented else None
        scores = rng.choice([0.3, 0.6], len(truth))  # with ties, so that order matters
        found[sample.id] = Boxes.of(truth.xyxy + shift[:, 0, [0, 1, 1, 0]], truth.labels, scores, corners=corners)
    native = [found[s.id].resized(framing.size(s), s.image.size) for s in original.samples]
    expected, result = score(native, original, 0.25), score([found[s.id] for s in copy.samples], copy, 0.25)
    assert expected.accuracy["map"] > 0.1
    assert result.accuracy == expected.accuracy


def test_upright_boxes_survive_a_move_beside_their_corners():
    boxes = Boxes.of([10, 10, 30, 20], [0], corners=[[8, 14], [28, 6], [32, 16], [12, 24]])
    assert boxes.resized((50, 50), (100, 100)).shifted(1, 0).xyxy.tolist() == [[21, 20, 61, 40]]


@pytest.mark.parametrize("mask", ["nodata", "alpha", "stored", "nan"])
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32), width=st.integers(40, 170), eps=st.sampled_from([0, 4]))
def test_no_pixel_exceeds_epsilon_as_read_back(tmp_path_factory, mask, seed, width, eps):
    rng, root = np.random.default_rng(seed), tmp_path_factory.mktemp("mask")
    values = rng.integers(100, 255, (90, width, 3), np.uint8)
    valid = np.tri(90, width, 9, bool) & (rng.random((90, width)) > 0.1)
    content, profile = {
        "nodata": (np.where(valid[..., None], values, 255), {"nodata": 255}),
        "alpha": (np.dstack([values, valid * np.uint8(255)]), {}),
        "stored": (values, {"mask": valid}),
        "nan": (np.where(valid[..., None], values, np.nan), {}),
    }[mask]
    raster(root / "data" / "images" / "a.tif", content, **profile, **PLACE)
    put(root / "data" / "labelTxt" / "a.txt", "0 0 30 0 30 30 0 30 ship 0")
    advyolo.attack(root / "data", squares(), root / "copy", attack="noise", eps=eps)
    (original,), (copy,) = (DatasetReader(root / name).open().samples for name in ("data", "copy"))
    framing = Framing(64)
    change, kept = copy.image.read().astype(int) - framing.pixels(original), framing.valid(original)
    assert (np.abs(change).max(), change[~kept].any(), kept[0, -1]) == (eps, False, False)
    np.testing.assert_array_equal(framing.valid(copy), kept)
