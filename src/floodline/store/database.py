"""The SQLite file: its format version, its transactions and its errors.

Several processes may open it to write, each for its own tables. Readers never wait for a writer.
"""

import fcntl
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from floodline.errors import InputError
from floodline.store import schema

FILE_NAME = "floodline.db"
_APPLICATION_ID = int.from_bytes(b"Fldl")
_SMALLEST_PAGE = 512
_WAIT_SECONDS = 5  # for another writer's transaction
_LOG_BYTES = 16 << 20  # what the write-ahead log shrinks to after a burst
_LEFT_ALONE = "It was left as it is: move it away to start afresh, or choose another folder with --state"


class StoreError(InputError):
    """The state cannot be read or written. A write that fails has changed nothing."""


@contextmanager
def sole_use(folder: Path, role: str) -> Iterator[None]:
    """One process in each role uses a state. The lock ends with the process."""
    try:
        lock = os.open(folder / f"{role}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise StoreError(f"{error.filename}: cannot open this lock: {error.strerror}") from error
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"{folder}: another {role} keeps its state here. Give each its own with --state"
            ) from None
        yield
    finally:
        os.close(lock)


class Database:
    def __init__(self, folder: Path, *, writing: bool) -> None:
        self.path = folder.absolute() / FILE_NAME
        with self.explained():
            if writing:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                with suppress(FileExistsError):  # SQLite gives its side files the same mode
                    self.path.touch(mode=0o600, exist_ok=False)
            elif not self.path.exists():
                raise self._no_state()
            if 0 < self.path.stat().st_size < _SMALLEST_PAGE:  # SQLite would take one byte for none
                raise self._foreign()
            self._connection = sqlite3.connect(
                f"{self.path.as_uri()}?mode={'rw' if writing else 'ro'}",
                uri=True,
                timeout=_WAIT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            self._prepare_to_write() if writing else self._prepare_to_read()
        except StoreError:
            self.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Every query in the block sees the same moment."""
        with self.explained(), self._connection:
            self._connection.execute("BEGIN")
            yield self._connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is on the disk when the block ends."""
        with self.explained(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn what the disk or the file does wrong into a `StoreError`."""
        try:
            yield
        except OSError as error:
            cause = "this is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise StoreError(f"{self.path.parent}: cannot use this folder for the state: {cause}") from error
        except zlib.error as error:
            raise self._damaged() from error
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_NOTADB:
                raise self._foreign() from error
            if code == sqlite3.SQLITE_CORRUPT:
                raise self._damaged() from error
            raise StoreError(f"{self.path}: {error}") from error

    def _prepare_to_read(self) -> None:
        with self.reading():
            version = self._version()
        if not version:
            raise self._no_state()
        if version < len(schema.MIGRATIONS):
            raise StoreError(f"{self.path}: has the older format {version}; 'floodline watch' upgrades it")

    def _prepare_to_write(self) -> None:
        with self.reading() as connection:
            version = self._version()
            if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise self._damaged()
        with self.explained():
            if not version:
                connection.execute("PRAGMA auto_vacuum = FULL")  # pruning then gives the room back
            for pragma in ("journal_mode = WAL", "synchronous = FULL", f"journal_size_limit = {_LOG_BYTES}"):
                connection.execute(f"PRAGMA {pragma}")
        if version < len(schema.MIGRATIONS):
            with self.writing():
                for step in schema.MIGRATIONS[self._version() :]:  # another process may have been first
                    for statement in step:
                        connection.execute(statement)
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {len(schema.MIGRATIONS)}")

    def _version(self) -> int:
        """0 for a new file."""
        application, version, tables = self._connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != _APPLICATION_ID and (application or version or tables):
            raise self._foreign()
        if version > len(schema.MIGRATIONS):
            raise StoreError(
                f"{self.path}: has format {version}, from a newer Floodline; this one reads up to "
                f"{len(schema.MIGRATIONS)}. Upgrade Floodline, or choose another folder with --state"
            )
        return int(version)

    def _no_state(self) -> StoreError:
        return StoreError(
            f"{self.path.parent}: no sensor has kept its state here. Name the sensor's folder with --state"
        )

    def _foreign(self) -> StoreError:
        return StoreError(f"{self.path}: is not a Floodline database, or is damaged. {_LEFT_ALONE}")

    def _damaged(self) -> StoreError:
        return StoreError(f"{self.path}: is damaged. {_LEFT_ALONE}")
