"""GeoJSON labels beside GeoTIFFs, and xView."""

import json

import numpy as np
import pytest
import rasterio
from helpers import fingerprint, picture, put
from rasterio.warp import transform_geom
from test_formats import laid_out
from test_layouts import read
from test_rasters import PLACE, noise, raster, turned

from advyolo.core import limits
from advyolo.core.errors import InputError

BOX = [(10, 8), (30, 8), (30, 20), (10, 20)]
DIAMOND = [(20, 5), (35, 20), (20, 35), (5, 20)]


def feature(points=BOX, crs=None, **properties):
    """From the pixels of an image at PLACE; with a CRS, in its coordinates."""
    ring = [(700000 + x / 2, 3700000 - y / 2) if crs else (x, y) for x, y in [*points, points[0]]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    geometry = transform_geom(PLACE["crs"], crs, geometry) if crs else geometry
    return {"type": "Feature", "properties": properties or {"class": "ship"}, "geometry": geometry}


def layer(path, features, crs=None):
    stated = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    return put(path, json.dumps({"type": "FeatureCollection", **stated, "features": features}))


def chip(path, left=0):
    return raster(
        path, noise(), crs=PLACE["crs"], transform=rasterio.Affine(0.5, 0, 700000 + left / 2, 0, -0.5, 3700000)
    )


def moved(points, right):
    return [(x + right, y) for x, y in points]


def boxes(dataset):
    return {sample.id: sample.boxes.xyxy.round().tolist() for sample in dataset.samples}


@pytest.mark.parametrize(
    ("crs", "stated"),
    [
        (None, None),
        ("EPSG:4326", None),
        ("EPSG:4326", "urn:ogc:def:crs:OGC:1.3:CRS84"),
        ("EPSG:4326", "EPSG:4326"),
        ("EPSG:32616", None),
        ("EPSG:32616", "urn:ogc:def:crs:EPSG::32616"),
        ("EPSG:3857", "http://www.opengis.net/def/crs/EPSG/0/3857"),
    ],
)
def test_any_coordinates_give_the_same_pixels(tmp_path, crs, stated):
    image = chip(tmp_path / "a.tif")
    file = layer(tmp_path / "a.geojson", [feature(DIAMOND, crs), feature(moved(BOX, 500), crs)], stated)
    for dataset in map(read, (tmp_path, image, file)):
        np.testing.assert_allclose(dataset.samples[0].boxes.corners, [DIAMOND], atol=1e-3)
        assert (dataset.format, dataset.counts) == ("geojson", {"ship": 1})
        assert ["1 of its features lie on no image" in note for note in dataset.skipped] == [True]


def test_a_real_chip_agrees_with_gdals_own_rasterisation(real, tmp_path):
    from rasterio.features import geometry_mask

    with rasterio.open(image := real / "geotiff" / "rgb_unmasked.tif") as file:
        ring = [file.xy(row, column, offset="ul") for row, column in ((20, 30), (25, 90), (70, 80), (60, 20), (40, 9))]
        geometry = {"type": "MultiPolygon", "coordinates": [[[*ring, ring[0]]]]}
        rows, columns = geometry_mask([geometry], file.shape, file.transform, invert=True).nonzero()
        layer(tmp_path / "roofs.geojson", [{"geometry": transform_geom(file.crs, "EPSG:4326", geometry)}])
    put(tmp_path / image.name, image.read_bytes())
    dataset = read(tmp_path)
    expected = [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
    np.testing.assert_allclose(dataset.samples[0].boxes.xyxy, expected, atol=1)
    assert (dataset.names, "--class-property" in dataset.skipped[0]) == (("object",), True)


def test_coordinates_that_fit_twice_or_never_are_refused(tmp_path):
    raster(tmp_path / "a.tif", noise(), crs="EPSG:4326", transform=rasterio.Affine(1, 0, 0, 0, -1, 40))
    layer(tmp_path / "a.geojson", [feature()])
    with pytest.raises(InputError, match="as map coordinates and as pixels; choose with --coordinates"):
        read(tmp_path)
    assert [boxes(read(tmp_path, coordinates=kind))["a"] for kind in ("pixel", "map")] == [
        [[10, 8, 30, 20]],
        [[10, 20, 30, 32]],
    ]
    picture(tmp_path / "a.tif")
    layer(tmp_path / "a.geojson", [feature([(4.4, 51.9), (4.401, 51.9), (4.401, 51.901)])])
    with pytest.raises(InputError, match=r"none of its features lie on .*no geotransform"):
        read(tmp_path)


def test_world_files_turned_images_and_a_gis_without_a_map(tmp_path):
    picture(tmp_path / "a.png")
    put(tmp_path / "a.pgw", "0.5\n0\n0\n-0.5\n700000.25\n3699999.75\n")
    turned(tmp_path / "b.tif", 3)
    picture(tmp_path / "c.jpg")
    picture(tmp_path / "d.png")
    grid = "<SRS>EPSG:32616</SRS><GeoTransform>700000, 0.5, 0, 3700000, 0, -0.5</GeoTransform>"
    put(tmp_path / "d.png.aux.xml", f"<PAMDataset>{grid}</PAMDataset>")
    for stem in "abd":
        layer(tmp_path / f"{stem}.geojson", [feature(crs="EPSG:32616")], "EPSG:32616")
    layer(tmp_path / "c.geojson", [feature([(x, -y) for x, y in BOX])])
    before = fingerprint(tmp_path)
    assert boxes(read(tmp_path)) == dict.fromkeys("acd", [[10, 8, 30, 20]]) | {"b": [[30, 20, 50, 32]]}  # noqa: RUF024
    assert fingerprint(tmp_path) == before


def test_one_file_for_many_tiles(tmp_path):
    for index in range(3):
        chip(tmp_path / "tiles" / f"{index}.tif", 60 * index)
    far = feature([(100, 0), (101, 0), (101, 1)])
    layer(tmp_path / "ships.geojson", [feature(crs="EPSG:4326"), feature(moved(BOX, 40), "EPSG:4326"), far])
    dataset = read(tmp_path)
    assert boxes(dataset) == {"0": [[10, 8, 30, 20], [50, 8, 60, 20]], "1": [[0, 8, 10, 20]], "2": []}
    assert (dataset.samples[0].boxes.corners, len(dataset.skipped)) == (None, 2)
    put(tmp_path / "ships (1).geojson", (tmp_path / "ships.geojson").read_bytes())
    layer(tmp_path / "cars.geojson", [feature(DIAMOND, "EPSG:4326", label="car")])
    assert read(tmp_path).counts == {"car": 1, "ship": 3}
    layer(tmp_path / "cars.geojson", [feature(DIAMOND, "EPSG:3857", label="car")])
    with pytest.raises(InputError, match=r"cars\.geojson: holds the only 'car', but lies on no image"):
        read(tmp_path)
    (tmp_path / "cars.geojson").unlink()
    layer(tmp_path / "ships (1).geojson", [feature(DIAMOND, "EPSG:4326")])
    with pytest.raises(InputError, match=r"ships \(1\)\.geojson and .*ships\.geojson.*--labels"):
        read(tmp_path)


def test_spacenets_names_and_features_that_name_their_images(tmp_path):
    for index in (1, 2):
        chip(tmp_path / "net" / "PS-RGB" / f"SN2_AOI_2_PS-RGB_img{index}.tif", 20 * index)
        features = [feature(moved(BOX, 40), "EPSG:4326")] * (index - 1)
        layer(tmp_path / "net" / "geojson_buildings" / f"SN2_AOI_2_geojson_buildings_img{index}.geojson", features)
        picture(tmp_path / "named" / f"{index}.png")
    assert list(boxes(read(tmp_path / "net")).values()) == [[], [[10, 8, 30, 20]]]
    layer(tmp_path / "named" / "all.json", [feature(moved(BOX, n), image=f"{n}.png", label="ship") for n in (1, 2, 3)])
    dataset = read(tmp_path / "named")
    assert boxes(dataset) == {"1": [[11, 8, 31, 20]], "2": [[12, 8, 32, 20]]}
    assert "3.png is missing" in dataset.skipped[0]


def test_files_named_after_an_image_label_only_that_one(tmp_path):
    for stem in "abc":
        chip(tmp_path / f"{stem}.tif")
    layer(tmp_path / "a_ships.geojson", [feature(crs="EPSG:4326")])
    layer(tmp_path / "cars-a.geojson", [{"bbox": [1, 2, 9, 9], "geometry": None, "properties": {"class": "car"}}])
    layer(tmp_path / "b.tif.geojson", [feature(DIAMOND)])
    assert boxes(read(tmp_path)) == {"a": [[10, 8, 30, 20], [1, 2, 9, 9]], "b": [[5, 5, 35, 35]]}


def test_the_property_that_names_the_class(tmp_path):
    chip(tmp_path / "a.tif")
    layer(tmp_path / "a.geojson", [feature(name="Queen Mary", label=3, Class_Name="ship")])
    assert read(tmp_path).names == ("ship",)
    layer(tmp_path / "a.geojson", [feature(category="vessel", label="ship")])
    with pytest.raises(InputError, match=r"'category' and 'label'.*--class-property"):
        read(tmp_path)
    assert read(tmp_path, class_property="Category").names == ("vessel",)


@pytest.mark.parametrize(
    ("change", "crs", "cause"),
    [
        ({"geometry": {"type": "Point", "coordinates": [5, 5]}}, None, "feature 2: is a Point"),
        ({"geometry": {"type": "Polygon", "coordinates": [[[1, 2], [3, 4]]]}}, None, "feature 2: .*three corners"),
        ({"properties": {"class": None}}, None, "feature 2: its 'class' names no class"),
        ({}, "crs.wkt", "no EPSG code"),
        ({}, "EPSG:1", "crs"),
    ],
)
def test_a_malformed_feature_names_its_cause(tmp_path, change, crs, cause):
    chip(tmp_path / "a.tif")
    layer(tmp_path / "a.geojson", [feature(), feature() | change], crs)
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


@pytest.mark.parametrize("name", ["geojson", "xview", "fair1m", "rolabelimg"])
def test_the_limits_hold(tmp_path, monkeypatch, name):
    path = laid_out(tmp_path, name)
    for limit in ("BOXES_PER_IMAGE", "PIXELS", "LABEL_BYTES" if path.suffix == ".xml" else "JSON_BYTES"):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="over the limit"):
            patch.setattr(limits, limit, 0)
            read(tmp_path)
    put(path, "<annotation>" * 10**5 if path.suffix == ".xml" else '{"bounds_imcoords": ' + "[" * 10**5)
    with pytest.raises(InputError, match="nest"):
        read(tmp_path)


def test_xview_as_published(tmp_path):
    rows = [("5.tif", 73, "-5,8,30,20"), ("5.tif", 75, "1,1,9,9"), ("5.tif", 18, ""), ("1395.tif", 18, "1,1,9,9")]
    features = [feature(image_id=image, type_id=kind, bounds_imcoords=box) for image, kind, box in rows]
    layer(tmp_path / "train_labels" / "xView_train.geojson", features)
    picture(tmp_path / "train_images" / "5.tif")
    picture(tmp_path / "val_images" / "6.tif")
    dataset = read(tmp_path)
    assert (dataset.format, boxes(dataset), dataset.counts["Building"]) == ("xview", {"5": [[0, 8, 30, 20]]}, 1)
    assert all(word in "".join(dataset.skipped) for word in ("type_id 75", "no box", "1395.tif", "6.tif"))


def test_xviews_classes_are_ultralytics_own():
    import yaml
    from ultralytics.utils import ROOT

    from advyolo.datasets.formats.xview import NAMES

    content = yaml.safe_load((ROOT / "cfg" / "datasets" / "xView.yaml").read_bytes())
    indices = json.loads(content["download"].partition("xview_class2index = ")[2].partition("]")[0] + "]")
    assert {kind: content["names"][index] for kind, index in enumerate(indices) if index >= 0} == NAMES
