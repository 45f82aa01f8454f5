"""An output folder that belongs to one job, and its journal of finished work."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from advyolo.core.errors import require
from advyolo.core.files import PARTIAL, exclusive, write_json
from advyolo.core.parsing import read_json
from advyolo.datasets.discovery.folders import RUN_MARKER


class Journal:
    """Values under a job's key and an item's name. Each is committed at once, so a kill loses none."""

    def __init__(self, path: Path | str) -> None:
        self._path = path
        with self._as_os_errors():
            self._database = sqlite3.connect(path, isolation_level=None)
            # With exclusive locking the write-ahead log needs no shared memory, and so works on network disks.
            self._database.executescript(
                "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                "CREATE TABLE IF NOT EXISTS done (job TEXT, item TEXT, value BLOB, PRIMARY KEY (job, item))"
            )

    def put(self, job: str, item: str, value: bytes | str) -> None:
        with self._as_os_errors():
            self._database.execute("INSERT OR REPLACE INTO done VALUES (?, ?, ?)", (job, item, value))

    def get(self, job: str, item: str) -> Any:
        row = self._database.execute("SELECT value FROM done WHERE job = ? AND item = ?", (job, item)).fetchone()
        return row[0] if row else None

    def has(self, job: str, item: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM done WHERE job = ? AND item = ?", (job, item)).fetchone())

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _as_os_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise OSError(None, str(error), str(self._path)) from error


def check_ours(folder: Path) -> None:
    """Refuse a folder that holds a user's own files."""
    require(folder.is_dir() or not folder.exists(), f"{folder}: is a file, not a folder")
    if folder.exists() and not (folder / RUN_MARKER / "settings.json").exists():
        other = next((child for child in folder.iterdir() if child.name != RUN_MARKER), None)
        require(not other, f"{folder}: already holds {other and other.name}; choose a new or empty --out")


def check_claim(folder: Path, settings: dict[str, Any]) -> None:
    """Refuse it too if an earlier run took it with other settings."""
    check_ours(folder)
    if (marker := folder / RUN_MARKER / "settings.json").exists():
        before = read_json(marker)
        now = json.loads(json.dumps(settings))
        changed = [key for key in now if before.get(key) != now[key]]
        why = " (the images that are scored, or their labels)" * (changed == ["data"])
        require(not changed, f"{folder}: holds a run that differs in {', '.join(changed)}{why}; choose another folder")


@contextmanager
def claim(folder: Path | None, settings: dict[str, Any]) -> Iterator[Journal]:
    """Take a folder for one run. Without one, the journal is temporary."""
    with ExitStack() as stack:
        if folder:
            check_ours(folder)
            (marker := folder / RUN_MARKER / "settings.json").parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(exclusive(marker.with_name("lock"), folder))
            check_claim(folder, settings)
            write_json(marker, settings)
            for leftover in folder.rglob(f".*{PARTIAL}"):
                leftover.unlink()
        yield stack.enter_context(closing(Journal(marker.with_name("journal.sqlite") if folder else "")))
