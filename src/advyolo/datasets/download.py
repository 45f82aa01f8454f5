"""Fetching NWPU VHR-10, only when asked for by name."""

import shutil
import zipfile
from pathlib import Path, PurePosixPath

from filelock import FileLock

from advyolo.core import limits
from advyolo.core.errors import InputError, first_line, require
from advyolo.core.files import cache_folder
from advyolo.core.progress import log

URL = (
    "https://hf.co/datasets/isaaccorley/vhr10/resolve/60ecc4be33609184e2224606858cd00b7daba8df/"
    "NWPU%20VHR-10%20dataset.zip"
)
SHA256 = "3e8c0299bad6b5d2b4d4034095c3581f50a02bc0dcb97fca70f6ad739f7cbf53"


def nwpu() -> Path:
    """Return the dataset's folder in the cache, after downloading, checking and unpacking it if it is not there."""
    import pooch

    folder = cache_folder() / "data" / "nwpu"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            log.info("downloading NWPU VHR-10 (for research use only) to %s", folder)
            pooch.get_logger().disabled = True
            try:
                archive = Path(pooch.retrieve(URL, SHA256, "nwpu.zip", folder.parent))
            except (OSError, ValueError) as error:
                raise InputError(f"{URL}: could not be fetched and verified ({first_line(error)})") from error
            _unpack(archive, folder)
            archive.unlink()
    return folder


def _unpack(path: Path, folder: Path) -> None:
    """Unpack an archive as `folder`, whole or not at all. One that is too large or leads outside it is refused."""
    scratch = folder.with_suffix(".partial")
    shutil.rmtree(scratch, ignore_errors=True)
    with zipfile.ZipFile(path) as archive:
        limits.check(path, sum(member.file_size for member in archive.infolist()), limits.ARCHIVE_BYTES, "bytes")
        for name in archive.namelist():
            member = PurePosixPath(name.replace("\\", "/"))
            require(not member.is_absolute() and ".." not in member.parts, f"{path}: {name} lies outside the archive")
        archive.extractall(scratch)
    scratch.rename(folder)


def is_wanted(data: object, beside: Path = Path()) -> bool:
    """Tell whether `data` names the download. It does not if a folder of that name lies in `beside`."""
    return str(data).lower() == "nwpu" and not (beside / str(data)).exists()
