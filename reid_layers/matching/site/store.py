"""The SQLite file of a site: its format, its transactions, and its errors."""

import contextlib
import errno
import os
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from reid_layers.core.files import PathLike

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"ReID")

# All but `learnt` and the column `cluster` is fact. Those two can be learnt again from the rest.
# Indexes hold hashes in place of names, since SQLite leaves stray copies when it reorders them.
_SCHEMA = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE cameras (code INTEGER PRIMARY KEY, name NOT NULL);
CREATE TABLE sightings (
    id INTEGER PRIMARY KEY, camera INTEGER NOT NULL, start REAL NOT NULL, end REAL NOT NULL,
    rows INTEGER NOT NULL, stretches INTEGER NOT NULL, number INTEGER NOT NULL,
    given INTEGER NOT NULL, cluster INTEGER NOT NULL, revision INTEGER NOT NULL,
    confidence REAL, track TEXT, track_hash INTEGER
);
CREATE INDEX sightings_by_track ON sightings (track_hash, camera);
CREATE INDEX sightings_by_revision ON sightings (revision);
CREATE TABLE means (id INTEGER PRIMARY KEY REFERENCES sightings ON DELETE CASCADE, mean BLOB);
CREATE TABLE stretches (
    id INTEGER PRIMARY KEY REFERENCES sightings ON DELETE CASCADE, facts BLOB, residuals BLOB
);
CREATE TABLE origins (
    id INTEGER PRIMARY KEY REFERENCES sightings ON DELETE CASCADE,
    path BLOB, frame INTEGER, box BLOB
);
CREATE TABLE digests (
    key INTEGER, start REAL, id INTEGER REFERENCES sightings ON DELETE CASCADE, sketch BLOB,
    PRIMARY KEY (key, start, id, sketch)
) WITHOUT ROWID;
CREATE INDEX digests_by_sighting ON digests (id);
CREATE TABLE merges (number INTEGER PRIMARY KEY, heir INTEGER NOT NULL);
CREATE INDEX merges_by_heir ON merges (heir);
CREATE TABLE apart (number INTEGER, other INTEGER, PRIMARY KEY (number, other)) WITHOUT ROWID;
CREATE TABLE learnt (release TEXT, oldest INTEGER, arrays BLOB);
"""
# Three means of 512 numbers fit a page of this size, and only one fits the usual one.
_PAGE_BYTES = 8192
_LOG_BYTES = 64 << 20
_IDS_AT_ONCE = 500


class Store:
    """An open file, or a database in memory if `path` is None."""

    def __init__(self, path: PathLike | None, *, read_only: bool, timeout: float) -> None:
        self.name = "the site" if path is None else os.fspath(path)
        self.read_only, self.timeout, self.is_closed = read_only, timeout, False
        address = ":memory:" if path is None else _prepared(Path(path), read_only)
        with self._errors():
            self._connection = sqlite3.connect(
                address, timeout, isolation_level=None, check_same_thread=False, uri=True
            )
        try:
            with self._errors():
                self._set_up()
        except BaseException:
            self.close()
            raise

    def _set_up(self) -> None:
        # A commit must outlast a power cut, or its numbers would be given out again.
        for setting in ("secure_delete = ON", "foreign_keys = ON", "synchronous = FULL"):
            self.run(f"PRAGMA {setting}")
        self.run(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
        if self._is_blank() and not self.read_only:
            self.run(f"PRAGMA page_size = {_PAGE_BYTES}")
            self.run("PRAGMA journal_mode = WAL")
            with self.transaction(writes=True):
                if self._is_blank():
                    for statement in _SCHEMA.split(";"):
                        self.run(statement)
                    self.run(f"PRAGMA application_id = {APPLICATION_ID}")
                    self.run(f"PRAGMA user_version = {FORMAT_VERSION}")
        if self.value("PRAGMA application_id") != APPLICATION_ID:
            raise ValueError(f"{self.name} is not a site's file")
        if (version := self.value("PRAGMA user_version")) > FORMAT_VERSION:
            raise ValueError(
                f"{self.name} has format version {version}, which needs a newer reid_layers; "
                f"this reads {FORMAT_VERSION}"
            )

    def _is_blank(self) -> bool:
        return not self.value("SELECT count(*) FROM sqlite_master")

    @property
    def changes(self) -> int:
        """Grows with each row that is written."""
        return 0 if self.is_closed else self._connection.total_changes

    def close(self) -> None:
        self.is_closed = True
        self._connection.close()

    @contextlib.contextmanager
    def transaction(self, *, writes: bool) -> Iterator[None]:
        """The block sees one state of the file, and its writes happen wholly or not at all."""
        if self.is_closed:
            raise ValueError(f"{self.name} is closed")
        if writes and self.read_only:
            raise PermissionError(f"{self.name} was opened with read_only=True")
        with self._errors():
            try:
                self.run("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield
                self.run("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self.run("ROLLBACK")

    def run(self, statement: str, *values: Any) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    def run_many(self, statement: str, rows: Iterable[Iterable[Any]]) -> None:
        self._connection.executemany(statement, map(tuple, rows))

    def value(self, query: str, *values: Any) -> Any:
        """The first value of the first row, or None."""
        rows = self.run(query, *values).fetchall()
        return rows[0][0] if rows else None

    def by_id(self, query: str, ids: np.ndarray) -> Iterator[tuple[Any, ...]]:
        """What `query`, which ends before its WHERE, gives for these ids in ascending order."""
        ordered = np.sort(ids).tolist()
        for begin in range(0, len(ordered), _IDS_AT_ONCE):
            some = ordered[begin : begin + _IDS_AT_ONCE]
            marks = ",".join("?" * len(some))
            yield from self.run(f"{query} WHERE id IN ({marks}) ORDER BY id", *some).fetchall()

    def settings(self) -> dict[str, Any]:
        return dict(self.run("SELECT name, value FROM settings"))

    def save_settings(self, settings: dict[str, Any]) -> None:
        self.run_many("REPLACE INTO settings VALUES (?, ?)", settings.items())

    def damaged(self, how: object) -> ValueError:
        return ValueError(f"{self.name} is damaged: {how}")

    def check_whole(self) -> None:
        """Reads every page."""
        if (fault := self.value("PRAGMA quick_check(1)")) != "ok":
            raise self.damaged(fault.splitlines()[-1])

    def rewrite(self) -> None:
        """SQLite zeroes what it deletes, but may have left a copy where it once moved a row."""
        with self._errors():
            self.run("VACUUM")

    def empty_log(self, *, waits: bool) -> bool:
        """Overwrites the file's old pages, and empties the log. False if a reader uses them."""
        with self._errors():
            self.run(f"PRAGMA busy_timeout = {int(self.timeout * 1000) * waits}")
            try:
                return not self.value("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                self.run(f"PRAGMA busy_timeout = {int(self.timeout * 1000)}")

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        # SQLite's message may quote damaged bytes, which Python then fails to decode.
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                waited = f"another writer held {self.name} for over {self.timeout:g} s"
                raise TimeoutError(waited) from error
            if code == sqlite3.SQLITE_NOTADB:
                raise ValueError(f"{self.name} is not a site's file, or is damaged") from error
            if code == sqlite3.SQLITE_FULL:
                full = OSError(f"cannot write {self.name}: the disk is full")
                full.errno = errno.ENOSPC
                raise full from error
            if code == sqlite3.SQLITE_IOERR:
                raise OSError(f"cannot use {self.name}: {error}. Is the disk full?") from error
            if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM):
                raise PermissionError(f"cannot write {self.name} or its folder: {error}") from error
            raise self.damaged(error) from error


def _prepared(path: Path, read_only: bool) -> str:
    """The address of a file that exists. SQLite would make one that everybody can read."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a site's file")
    if not path.exists():
        if read_only:
            raise FileNotFoundError(f"{path} does not exist")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    elif not read_only and path.is_file() and not path.stat().st_size:
        path.chmod(0o600)
    return f"{path.resolve().as_uri()}?mode=rw"
