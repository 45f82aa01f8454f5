"""Public datasets in their own folders: HRSID, SSDD, SpaceNet and RarePlanes, and GeoJSON as a GIS leaves it."""

import shutil

import pytest
from helpers import picture, put
from PIL import ImageFile as PillowFile
from test_formats import VOC, laid_out
from test_geojson import BOX, boxes, chip, feature, layer, moved
from test_layouts import coco, paths, read

from advyolo.core.errors import InputError
from advyolo.datasets.reading import DatasetReader


@pytest.fixture
def cases(real):
    return real.parent / "cases"


def test_hrsids_file_of_both_splits_is_neither(cases):
    train, test = DatasetReader(cases / "hrsid").open_for_training()
    assert (len(train), len(test), test.split, test.counts) == (13, 7, "test", {"ship": 7})
    inshore = read(cases / "hrsid", "inshore")
    assert (len(inshore), "4 of the images of inshore are also in train" in inshore.skipped[0]) == (5, True)


def test_ssdds_oriented_boxes_and_own_lists(cases):
    everything = read(cases / "ssdd-oriented", "all")
    assert everything.counts == {"ship": 20}
    assert everything.samples[0].boxes.corners.tolist() == [[[25, 20], [60, 40], [55, 50], [20, 30]]]
    train, inshore = DatasetReader(cases / "ssdd-oriented").open_for_training("test_inshore")
    assert (len(train), paths(inshore), len(read(cases / "ssdd-oriented"))) == (16, ["JPEGImages/000001.jpg"], 4)
    with pytest.raises(InputError, match="did you mean 'test_inshore'"):
        read(cases / "ssdd-oriented", "test-inshor")


def test_ssdds_editions_and_copied_folders(tmp_path):
    root = tmp_path / "BBox_SSDD" / "voc_style"
    for stem, folders in (("a", ("", "_train")), ("b", ("", "_test", "_test_inshore"))):
        for folder in folders:
            picture(root / f"JPEGImages{folder}" / f"{stem}.jpg")
            put(root / f"Annotations{folder}" / f"{stem}.xml", VOC)
    for name, rows in (("train", "a"), ("test", "b"), ("test_inshore", "b"), ("ship_test", "a -1\nb  1\n")):
        put(root / "ImageSets" / "Main" / f"{name}.txt", rows)
    assert paths(read(root)) == paths(read(root, "test_inshore")) == ["JPEGImages/b.jpg"]
    with pytest.raises(InputError, match="unknown split"):
        read(root, "ship_test")
    shutil.copytree(root, tmp_path / "RBox_SSDD" / "voc_style")
    with pytest.raises(InputError, match=r"BBox_SSDD.*RBox_SSDD.*hold the same images"):
        read(tmp_path)
    assert paths(read(tmp_path, labels="RBox_SSDD")) == ["RBox_SSDD/voc_style/JPEGImages/b.jpg"]


def test_a_coco_file_is_a_split_by_its_own_name(tmp_path):
    for name, images in (("train", ["a.png"]), ("test", ["b.png", "c.png"]), ("test_inshore", ["c.png"])):
        coco(tmp_path / "annotations" / f"{name}.json", images)
        for image in images:
            picture(tmp_path / "images" / name / image)
    assert [len(read(tmp_path, split)) for split in (None, "test_inshore", "all")] == [2, 1, 3]


def test_spacenets_kinds_of_image_are_a_question(cases):
    with pytest.raises(InputError, match=r"several images of one scene.*--images.*RGB-PanSharpen"):
        read(cases / "spacenet")
    dataset = read(cases / "spacenet", images=cases / "spacenet" / "AOI_2_Vegas_Train" / "RGB-PanSharpen")
    assert (len(dataset), dataset.counts) == (2, {"object": 98})


@pytest.mark.parametrize("names", [("3band/3band_img1", "8band/8band_img1"), ("PAN_img1", "RGB_img1")])
def test_one_file_does_not_label_two_kinds_of_image_of_its_scene(tmp_path, names):
    for name in names:
        chip(tmp_path / f"{name}.tif")
    layer(tmp_path / "geojson" / "Geo_AOI_2_img1.geojson", [feature(crs="EPSG:4326")])
    with pytest.raises(InputError, match=r"several images of one scene.*--images"):
        read(tmp_path)


def test_one_file_labels_each_date_of_a_series(tmp_path):
    for year in (2023, 2024):
        chip(tmp_path / f"port_{year}.tif")
    layer(tmp_path / "ships.geojson", [feature(crs="EPSG:4326")])
    assert read(tmp_path).counts == {"ship": 2}


@pytest.mark.parametrize(
    ("folder", "listed", "count"), [("rareplanes", r"make \(Medium.*pnp \(plane\)", 18), ("geojson/names", "Ship 1", 2)]
)
def test_a_doubtful_class_property_is_a_question(cases, folder, listed, count):
    with pytest.raises(InputError, match=f"--class-property among .*{listed}"):
        read(cases / folder)
    assert read(cases / folder, class_property="none").counts == {"object": count}


@pytest.mark.parametrize(
    ("names", "counts"),
    [
        (["ship"], {"ship": 1}),
        (["ship", "car", "ship", "ship"], {"car": 1, "ship": 3}),
        (["None", "None"], {"object": 2}),
        (["Queen Mary", "Aurora"], None),
        (["Ship 1", "Ship 2"] * 2, None),
        (["None", "Town Hall"], None),
    ],
)
def test_name_is_the_class_only_where_its_values_repeat(tmp_path, names, counts):
    chip(tmp_path / "a.tif")
    layer(tmp_path / "a.geojson", [feature(moved(BOX, shift), name=name) for shift, name in enumerate(names)])
    if counts:
        assert read(tmp_path).counts == counts
    else:
        with pytest.raises(InputError, match="--class-property"):
            read(tmp_path)


@pytest.mark.parametrize("folder", ["empty-polygon", "collection"])
def test_reported_geometries(cases, folder):
    assert read(cases / "geojson" / folder).counts == {"ship": 1}


def test_empty_geometries_and_collections(tmp_path):
    square, other = (feature(points)["geometry"] for points in (BOX, moved(BOX, 25)))
    sliver = {"type": "LineString", "coordinates": [[0, 0], [1, 1]]}
    geometries = [
        {
            "type": "GeometryCollection",
            "geometries": [sliver, square, {"type": "GeometryCollection", "geometries": [other]}],
        },
        {"type": "GeometryCollection", "geometries": []},
        {"type": "Polygon", "coordinates": []},
        {"type": "Polygon", "coordinates": [[]]},
        {"type": "MultiPolygon", "coordinates": [[]]},
        None,
    ]
    picture(tmp_path / "a.png")
    layer(tmp_path / "a.geojson", [feature() | {"geometry": geometry} for geometry in geometries])
    dataset = read(tmp_path)
    assert (boxes(dataset), "5 of its features have no geometry" in dataset.skipped[0]) == (
        {"a": [[10, 8, 55, 20]]},
        True,
    )


@pytest.mark.parametrize("name", ["yolo", "coco", "nwpu"])
def test_opening_a_dataset_decodes_no_image(tmp_path, monkeypatch, name):
    laid_out(tmp_path, name)
    monkeypatch.setattr(PillowFile.ImageFile, "load", lambda image: pytest.fail(f"{image.filename} was decoded"))
    assert read(tmp_path, "all").samples[0].image.size == (100, 80)
