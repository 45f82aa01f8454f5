"""An output folder that belongs to one run, and its journal of finished work."""

import json
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from advyolo.core.errors import InputError
from advyolo.core.files import PARTIAL, exclusive, write_json
from advyolo.core.parsing import read_json
from advyolo.datasets.discovery.folders import RUN_MARKER

_TEMPORARY = ""  # SQLite's name for a database that is deleted when it is closed
_CHECKSUM_BYTES = 4


class FolderRefused(InputError):
    """An output folder holds something that this run must not touch."""


class Journal:
    """Values under a job's key and an item's name. Each is committed at once, so a kill loses none."""

    def __init__(self, path: Path | str) -> None:
        self._path = path
        with self._explaining_errors(), ExitStack() as on_failure:
            self._database = sqlite3.connect(path, isolation_level=None)
            on_failure.callback(self._database.close)
            # With exclusive locking the write-ahead log needs no shared memory, and so works on network disks.
            self._database.executescript(
                "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                "CREATE TABLE IF NOT EXISTS done (job TEXT, item TEXT, value BLOB, PRIMARY KEY (job, item))"
            )
            on_failure.pop_all()

    def put(self, job: str, item: str, value: bytes | str) -> None:
        """Store a value, with a checksum, since SQLite does not notice damage inside one."""
        content = value.encode() if isinstance(value, str) else value
        self._execute("INSERT OR REPLACE INTO done VALUES (?, ?, ?)", job, item, _checksum(content) + content)

    def get(self, job: str, item: str) -> bytes | None:
        """Give a stored value, or None if there is none."""
        row = self._execute("SELECT CAST(value AS BLOB) FROM done WHERE job = ? AND item = ?", job, item)
        if row is None:
            return None
        stored = row[0] or b""
        content = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] != _checksum(content):
            raise self.damaged("a checksum is wrong")
        return content

    def has(self, job: str, item: str) -> bool:
        """Tell whether a value is stored."""
        return self._execute("SELECT 1 FROM done WHERE job = ? AND item = ?", job, item) is not None

    def close(self) -> None:
        """Close the database."""
        self._database.close()

    def damaged(self, cause: object) -> InputError:
        """Word the error for a journal that cannot be trusted."""
        return InputError(f"{self._path}: is damaged ({cause}); delete it, and the same command computes all again")

    def _execute(self, statement: str, *values: Any) -> Any:
        """Run a statement, and give its first row."""
        with self._explaining_errors():
            return self._database.execute(statement, values).fetchone()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Turn SQLite's errors into one about the disk, such as that it is full, or else into one about damage."""
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_ERROR:  # our own statements fail only on a damaged schema
                raise self.damaged(error) from error
            raise OSError(None, str(error), str(self._path)) from error
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self.damaged(error) from error


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _settings_file(folder: Path) -> Path:
    """Give the file that marks a folder as a run's, and says what it was claimed for."""
    return folder / RUN_MARKER / "settings.json"


def check_ours(folder: Path) -> None:
    """Refuse a folder that holds a user's own files."""
    if not folder.exists() or _settings_file(folder).exists():
        return
    if not folder.is_dir():
        raise FolderRefused(f"{folder}: is a file, not a folder")
    for child in folder.iterdir():
        if child.name != RUN_MARKER:
            raise FolderRefused(f"{folder}: already holds {child.name}; choose a new or empty --out")


def check_claim(folder: Path, settings: dict[str, Any]) -> None:
    """Refuse a folder that holds a user's own files, or that an earlier run claimed with other settings."""
    check_ours(folder)
    if not _settings_file(folder).exists():
        return
    before = read_json(_settings_file(folder))
    now = json.loads(json.dumps(settings))
    changed = ", ".join(key for key in now if before.get(key) != now[key])
    if changed == "data":
        changed += " (the images that are scored, or their labels)"
    if changed:
        raise FolderRefused(f"{folder}: holds a run that differs in {changed}; choose another folder")


@contextmanager
def claim(folder: Path | None, settings: dict[str, Any]) -> Iterator[Journal]:
    """Take a folder for one run, and yield its journal. Without a folder, the journal is temporary."""
    if folder is None:
        with closing(Journal(_TEMPORARY)) as journal:
            yield journal
        return
    check_ours(folder)
    private = folder / RUN_MARKER
    private.mkdir(parents=True, exist_ok=True)
    with exclusive(private / "lock", folder):
        check_claim(folder, settings)
        write_json(_settings_file(folder), settings)
        for half_written in folder.rglob(f".*{PARTIAL}"):
            half_written.unlink()
        with closing(Journal(private / "journal.sqlite")) as journal:
            yield journal
