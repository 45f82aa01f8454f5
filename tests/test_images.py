"""Image files, the limits on input, and the download."""

import functools
import hashlib
import http.server
import re
import struct
import subprocess
import sys
import threading
import zipfile
import zlib

import cv2
import numpy as np
import pytest
import rasterio
from helpers import picture, pixels, put, yolo_folder
from PIL import Image

import advyolo
from advyolo.core import parsing
from advyolo.core.errors import InputError
from advyolo.datasets import download
from advyolo.datasets.images.image_file import ImageFile


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_agrees_with_opencv(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    with Image.open(picture(tmp_path / "a.png")) as image:
        image.save(tmp_path / "a.jpg", exif=exif)
    file, expected = ImageFile.open(tmp_path / "a.jpg"), cv2.imread(str(tmp_path / "a.jpg"), cv2.IMREAD_COLOR_RGB)
    assert file.size == expected.shape[1::-1]
    assert np.abs(file.read().astype(int) - expected).max() <= 2


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("RGBA", "a.png"),
        ("P", "a.png"),
        ("L", "a.png"),
        ("LA", "a.png"),
        ("RGB", "a.bmp"),
        ("P", "a.tif"),
        ("RGBA", "a.TIFF"),
    ],
)
def test_other_modes_become_rgb(tmp_path, mode, name):
    with Image.open(picture(tmp_path / "source.png")) as image:
        image.convert(mode).save(tmp_path / name)
    np.testing.assert_array_equal(ImageFile.open(tmp_path / name).read(), pixels(tmp_path / name))


def test_a_16_bit_png_is_stretched_not_blackened(tmp_path):
    ramp = np.tile(np.arange(100, 1100, dtype=np.uint16), (20, 1))
    cv2.imwrite(str(tmp_path / "a.png"), np.dstack([ramp] * 3))
    assert ImageFile.open(tmp_path / "a.png").read()[0, [0, 500, 999], 0].tolist() == [0, 128, 255]


def geotiff(path):
    """Five bands of float; band 4 rises to the right, band 2 downwards, and the top rows hold no data."""
    bands = np.zeros((5, 200, 300), np.float32)
    bands[3], bands[1] = np.arange(300), np.arange(200)[:, None]
    bands[:, :20] = -9999
    place = {"crs": "EPSG:32616", "transform": rasterio.Affine(0.5, 0, 700000, 0, -0.5, 3700000), "nodata": -9999}
    with rasterio.open(path, "w", driver="GTiff", width=300, height=200, count=5, dtype="float32", **place) as file:
        file.write(bands)
    return path


def test_bands_and_no_data(tmp_path):
    image = ImageFile.open(geotiff(tmp_path / "a.tif"), (4, 2, 4)).read()
    assert not image[:20].any()
    assert image[199, [0, 150, 299]].tolist() == [[0, 255, 0], [128, 255, 128], [255, 255, 255]]
    with pytest.raises(InputError, match="bands 1 to 5"):
        advyolo.data(tmp_path, bands=[6, 2, 1])


def test_a_georeferenced_input_gives_a_georeferenced_output(tmp_path, world):
    (tmp_path / "in").mkdir()
    path = geotiff(tmp_path / "in" / "a.tif")
    about = advyolo.attack(tmp_path / "in", world.v8, tmp_path / "out", eps=4, steps=2, bands=[4, 2, 4])
    assert about["scaling"]["a"]["bands"] == [4, 2, 4]
    with rasterio.open(path) as before, rasterio.open(tmp_path / "out" / "images" / "a.tif") as after:
        assert (after.crs, after.width) == (before.crs, 192)
        assert after.bounds == pytest.approx(before.bounds)
        valid, attacked = after.dataset_mask() > 0, after.read().transpose(1, 2, 0).astype(int)
    change = attacked - cv2.resize(ImageFile.open(path, (4, 2, 4)).read(), (192, 128))
    assert not valid[:12].any()
    assert (np.abs(change[valid]).max(), np.abs(change[~valid]).max()) == (4, 0)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif"])
def test_a_truncated_image_is_named(tmp_path, suffix):
    path = picture(tmp_path / f"a.{suffix}", 300, 300)
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(InputError, match=rf"a\.{suffix}: damaged"):
        advyolo.data(tmp_path)


def test_a_virtual_raster_named_as_a_tiff_is_not_followed(tmp_path):
    source = f"<SimpleSource><SourceFilename>{picture(tmp_path / 'b.png')}</SourceFilename></SimpleSource>"
    band = f'<VRTRasterBand dataType="Byte" band="1">{source}</VRTRasterBand>'
    with pytest.raises(InputError, match="not an image"):
        ImageFile.open(put(tmp_path / "a.tif", f'<VRTDataset rasterXSize="100" rasterYSize="80">{band}</VRTDataset>'))


_LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (parsing.read_yaml, "a: 1\na: 2\n", "line 2.*twice"),
        (parsing.read_yaml, "#" * (2 << 20), "bytes is over"),
        (parsing.read_xml, '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "Entities"),
        (parsing.read_xml, "<a>" * 100_000, "nesting"),
        (parsing.read_json, "[" * 100_000, "nested"),
    ],
    ids=range(5),
)
def test_documents_past_the_limits_are_refused(tmp_path, read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(put(tmp_path / "file", content))


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Serve a small NWPU archive on loopback, with whatever else the test adds to it."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        monkeypatch.setenv("ADVYOLO_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "URL", f"http://127.0.0.1:{server.server_port}/a.zip")

        def serve(*more):
            with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
                archive.write(picture(tmp_path / "001.jpg"), "NWPU VHR-10 dataset/positive image set/001.jpg")
                for name in ("NWPU VHR-10 dataset/ground truth/001.txt", *more):
                    archive.writestr(name, "(1,2),(30,40),1")
            monkeypatch.setattr(download, "SHA256", hashlib.sha256((tmp_path / "a.zip").read_bytes()).hexdigest())
            return tmp_path / "a.zip"

        yield serve
        server.shutdown()


def test_nwpu_is_downloaded_once(served):
    archive = served()
    assert advyolo.data("nwpu")["boxes"] == 1
    archive.unlink()
    assert advyolo.data("nwpu")["boxes"] == 1


def test_a_download_with_the_wrong_hash_is_not_kept(served, tmp_path):
    served().write_bytes(b"something else")
    with pytest.raises(InputError, match="verified"):
        advyolo.data("nwpu")
    assert not list((tmp_path / "cache").rglob("*.zip"))


def test_an_archive_cannot_write_outside_its_folder(served):
    served("../escaped.txt")
    with pytest.raises(InputError, match="outside the archive"):
        advyolo.data("nwpu")


@pytest.mark.skipif(sys.platform != "linux", reason="reads its memory from /proc")
@pytest.mark.slow
def test_every_limit_refuses_under_a_memory_cap(tmp_path):
    def oversized(path, size):
        with put(path, "0 .5 .5 .2 .2\n").open("r+b") as file:
            file.truncate(size)

    def endless_png(path):
        content = bytearray(path.read_bytes())
        content[16:24] = struct.pack(">II", 100_000, 100_000)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        put(path, bytes(content))

    faults = {
        "pixels": lambda root: endless_png(root / "images" / "a.png"),
        "bytes": lambda root: oversized(root / "labels" / "a.txt", 8 << 30),
        "boxes": lambda root: put(root / "labels" / "a.txt", "0 .5 .5 .2 .2\n" * 2_000_000),
        "values": lambda root: put(root / "data.yaml", _LAUGHS),
        "levels": lambda root: put(root / "data.yaml", "names: " + "[" * 100_000),
    }
    for unit, damage in faults.items():
        damage(yolo_folder(tmp_path / unit))
    script = """
import resource, sys
from advyolo.cli.main import main
import advyolo.commands.data
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (512 << 20),) * 2)
print({main(["data", folder]) for folder in sys.argv[1:]})
"""
    done = subprocess.run([sys.executable, "-c", script, *faults], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "{2}\n"
    assert re.findall(r"[\d,]+ (\w+).* is over the limit", done.stderr) == list(faults)
