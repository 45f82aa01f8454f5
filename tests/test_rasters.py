"""Rasters: their masks, tags, depths and places on the ground."""

import warnings

import cv2
import numpy as np
import pytest
import rasterio
from helpers import picture, pixels, put
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import RPCTransformer, xy

import advyolo
from advyolo.core.errors import InputError
from advyolo.datasets import writing
from advyolo.datasets.framing import Framing
from advyolo.datasets.images import rasters
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.keywords import dataset_reader

PLACE = {"crs": "EPSG:32616", "transform": rasterio.Affine(0.5, 0, 700000, 0, -0.5, 3700000)}


def raster(path, values, mask=None, driver="GTiff", **profile):
    """From values [H, W, bands]."""
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = values.shape
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", driver, width, height, count, dtype=values.dtype, **profile) as file,
    ):
        file.write(values.transpose(2, 0, 1))
        if mask is not None:
            file.write_mask(mask)
    return path


def noise(bands=3, dtype=np.uint8, top=256):
    return np.random.default_rng(0).integers(1, top, (40, 60, bands)).astype(dtype)


def only(data, **options):
    return dataset_reader(data, options).open().samples[0]


def test_no_data_is_of_whole_pixels(tmp_path):
    values = np.array([[[255, 250, 240], [255, 255, 255]]], np.uint8)
    image = ImageFile.open(raster(tmp_path / "a.tif", values, nodata=255))
    assert (image.read().tolist(), image.valid((2, 1)).tolist()) == ([[[255, 250, 240], [0, 0, 0]]], [[True, False]])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_near_infrared_band_tagged_as_alpha_masks_nothing_but_a_true_one_does(tmp_path, dtype):
    values = noise(4, dtype)
    values[:10, :, 3] = 0
    image = ImageFile.open(raster(tmp_path / "a.tif", values, photometric="RGB", alpha="YES"))
    assert (image.valid((60, 40)), image.read()[:10].any()) == (None, True)
    values[11:, :, 3] = np.iinfo(dtype).max
    image = ImageFile.open(raster(tmp_path / "a.tif", values, photometric="RGB", alpha="YES"))
    assert (image.valid((60, 40)).all(1).tolist(), image.read()[:10].any()) == ([False] * 10 + [True] * 30, False)


def test_nan_is_no_data(tmp_path):
    values = noise(3, np.float32)
    values[0, 0], values[0, 1, 2], values[0, 2] = np.nan, np.nan, np.inf
    image = ImageFile.open(raster(tmp_path / "a.tif", values))
    assert np.argwhere(~image.valid((60, 40))).tolist() == [[0, 0], [0, 1], [0, 2]]
    assert not image.read()[0, :3].any()


def turned(path, orientation, size=(60, 40)):
    """At PLACE, but without a CRS."""
    tags = {274: orientation, 33550: (0.5, 0.5, 0.0), 33922: (0.0, 0.0, 0.0, 700000.0, 3700000.0, 0.0)}
    Image.fromarray(cv2.resize(noise(), size)).save(path, tiffinfo=tags)
    return path


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_orientation_tag_agrees_with_opencv_and_the_copy_stays_in_place(tmp_path, orientation):
    sample = only(path := turned(tmp_path / "a.tif", orientation))
    by_opencv = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    np.testing.assert_array_equal(sample.image.read(), by_opencv)
    writing.write_image(tmp_path / "copy", sample, sample.image.read())
    with rasterio.open(path) as before, rasterio.open(tmp_path / "copy" / "images" / "a.tif") as after:
        spots = [xy(before.transform, row, column) for row, column in ((0, 0), (5, 50), (39, 7))]
        np.testing.assert_array_equal(list(after.sample(spots)), list(before.sample(spots)))


def test_min_is_white_agrees_with_pillow(tmp_path):
    path = raster(tmp_path / "a.tif", noise(1), photometric="MINISWHITE")
    np.testing.assert_array_equal(ImageFile.open(path).read(), pixels(path))
    np.testing.assert_array_equal(ImageFile.open(path).read()[..., :1], 255 - noise(1))


def test_a_scene_placed_by_rpcs_or_control_points_gets_no_geotransform(tmp_path):
    def terms(at):
        return [float(index == at) for index in range(20)]

    rpcs = RPC(0, 100, 30, 0.01, terms(0), terms(2), 20, 20, 10, 0.01, terms(0), terms(1), 30, 30)
    points = [GroundControlPoint(row, col, 10 + col, 30 + row) for row, col in ((0, 0), (40, 0), (40, 60))]
    for name, place in (("a", {"rpcs": rpcs}), ("b", {"gcps": points, "crs": "EPSG:4326"})):
        sample = only(raster(tmp_path / f"{name}.tif", noise(), **place))
        writing.write_image(tmp_path, sample, Framing(30).pixels(sample))
    with rasterio.open(tmp_path / "images" / "a.tif") as a, rasterio.open(tmp_path / "images" / "b.tif") as b:
        assert a.transform.is_identity and b.transform.is_identity
        assert [(point.row, point.col) for point in b.gcps[0]] == [(0, 0), (20, 0), (20, 30)]
        with RPCTransformer(rpcs) as before, RPCTransformer(a.rpcs) as after:
            assert after.xy(10, 25, offset="ul") == pytest.approx(before.xy(20, 50, offset="ul"), abs=1e-7)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("top", [2048, 65536])
def test_16_bit_yolo_data_is_read_as_ultralytics_trains_on_it(tmp_path, suffix, top):
    from ultralytics.utils.patches import imread

    path = put(tmp_path / "images" / f"a.{suffix}", cv2.imencode(f".{suffix}", noise(3, np.uint16, top))[1].tobytes())
    put(tmp_path / "labels" / "a.txt", "0 .5 .5 .2 .2")
    usual, stretched = (dataset_reader(tmp_path, {"levels": levels}).open() for levels in (None, "stretch"))
    np.testing.assert_array_equal(usual.samples[0].image.read(), imread(path)[..., ::-1])
    assert ("high byte" in usual.skipped[0], stretched.skipped) == (True, ())
    assert (stretched.samples[0].image.read().max(), usual.digest != stretched.digest) == (255, True)


def test_other_16_bit_data_is_stretched_only_if_all_of_it_is_dark(tmp_path):
    raster(tmp_path / "a.tif", values := noise(3, np.uint16, 2048))
    assert only(tmp_path).image.read().max() == 255
    np.testing.assert_array_equal(only(tmp_path, levels="0,4080").image.read(), (values / 16).round())
    raster(tmp_path / "b.tif", values * 32)
    np.testing.assert_array_equal(only(tmp_path).image.read(), values >> 8)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_values_are_refused(tmp_path, dtype):
    raster(tmp_path / "a.tif", noise(1, dtype))
    with pytest.raises(InputError, match=r"a\.tif: holds complex numbers"):
        advyolo.data(tmp_path)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.jp2", "JPEG2000"), ("a.jfif", "JPEG"), ("a.avif", "AVIF"), ("a.png", "TIFF"), ("a.tif", "PNG")],
)
def test_other_suffixes_and_misnamed_files(tmp_path, name, kind):
    if kind == "AVIF":
        pytest.importorskip("PIL.AvifImagePlugin")
    with Image.open(picture(tmp_path / "source.png")) as image:
        image.save(put(tmp_path / "data" / name, ""), kind)
    np.testing.assert_array_equal(only(tmp_path / "data").image.read(), pixels(tmp_path / "data" / name))


def test_framing_bounds_the_short_side_too(tmp_path):
    dataset = dataset_reader(picture(tmp_path / "a.png", 400, 300), {}).open()
    sizes = [Framing.choose(dataset, 200, None, short).size(dataset.samples[0]) for short in (None, 120, 160)]
    assert sizes == [(200, 150), (160, 120), (200, 150)]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "uint32", "float32", "float64"])
@pytest.mark.parametrize(
    "options",
    [
        {"count": 1},
        {"count": 1, "photometric": "MINISWHITE"},
        {"count": 5, "bigtiff": "yes"},
        {"count": 3, "endianness": "big"},
    ],
)
def test_a_tiffs_header_is_gdals(tmp_path, dtype, options):
    with rasterio.open(tmp_path / "a.tif", "w", driver="GTiff", width=7, height=5, dtype=dtype, **options):
        pass
    image = ImageFile.open(tmp_path / "a.tif")
    assert (image.size, image.dtype, image.inverted) == rasters.header(image.raster())
