"""The master's relations in SQLite, which are also its checkpoint.

A row that can still change is held as an object too. The core changes the object and says so;
`commit` writes all such rows in one transaction. That happens before a client hears of them, but
not before a worker does: a restarted master just has its workers drop what it does not remember.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from msgspec import Struct

SCHEMA = """
CREATE TABLE IF NOT EXISTS job(id PRIMARY KEY, name, client, state, backups, start, finish, epoch,
    error, _verdict);
CREATE TABLE IF NOT EXISTS stage(id PRIMARY KEY, name, client, job, tasks, done, keep, live);
CREATE TABLE IF NOT EXISTS stage_input(stage, position, source, wide, first, count,
    PRIMARY KEY (stage, position)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS job_stage(job, stage, requested, PRIMARY KEY (job, stage)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS task(stage, task, job, state, label, size, tracker, attempts, output,
    checksum, _retries, PRIMARY KEY (stage, task)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS _task_by_state ON task(state, job);
CREATE TABLE IF NOT EXISTS task_input(stage, task, chunk,
    PRIMARY KEY (stage, task, chunk)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS task_holder(stage, task, tracker,
    PRIMARY KEY (stage, task, tracker)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS task_attempt(id INTEGER PRIMARY KEY, job, stage, task, attempt, tracker,
    state, progress, start, finish, reason, locality, records_in, records_out, bytes_in, bytes_out,
    error, _report);
CREATE INDEX IF NOT EXISTS _attempt_by_job ON task_attempt(job);
CREATE INDEX IF NOT EXISTS _attempt_by_state ON task_attempt(state);
CREATE TABLE IF NOT EXISTS task_tracker(name PRIMARY KEY, host, rack, slots, running, queued, state,
    pid, url, memory, slowdown, joined, _life, _folder, _embedded);
CREATE TABLE IF NOT EXISTS master(pid, start);
CREATE TABLE IF NOT EXISTS _witness(job, attempt, PRIMARY KEY (job, attempt)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS _definition(stage PRIMARY KEY, spec);
CREATE TABLE IF NOT EXISTS _blob(id PRIMARY KEY, data, file);
"""


class Entity(Struct, eq=False):
    """Compared by identity. Unlike a dataclass, a Struct takes no time to define at start-up."""

    def __repr__(self) -> str:  # its fields lead to all that the master knows
        return object.__repr__(self)


class Row(Entity):
    """An object with an attribute for each column of `table`, less any leading underscore."""

    table: ClassVar[str]


R = TypeVar("R", bound=Row)


class Relations:
    def __init__(self, path: str) -> None:
        self.db = sqlite3.connect(path, isolation_level=None)
        # The checkpoint has to outlive the process, not the machine, so nothing waits for a disk.
        self.db.executescript("PRAGMA synchronous=OFF; PRAGMA journal_mode=WAL;")
        self.db.executescript(f"BEGIN; {SCHEMA} COMMIT;")
        self._changed: dict[Row, None] = {}
        self._statements: list[tuple[str, Sequence[Any]]] = []
        self._writer = cache(self._make_writer)

    def changed(self, row: Row) -> None:
        self._changed[row] = None

    def discard(self, row: Row) -> None:
        self._changed.pop(row, None)

    def execute(self, statement: str, *parameters: Any) -> None:
        """Run this in the next transaction, after the changed rows are written."""
        self._statements.append((statement, parameters))

    def commit(self) -> None:
        """If it fails, the changes wait for the next call."""
        if not self._changed and not self._statements:
            return
        by_table = defaultdict(list)
        for row in self._changed:
            by_table[row.table].append(row)
        with self.db:
            self.db.execute("BEGIN")
            for table, rows in by_table.items():
                statement, values = self._writer(table)
                self.db.executemany(statement, map(values, rows))
            for statement, parameters in self._statements:
                self.db.execute(statement, parameters)
        self.forget_changes()

    def forget_changes(self) -> None:
        self._changed.clear()
        self._statements.clear()

    def load(self, kind: type[R], where: str = "1", **parameters: object) -> Iterator[R]:
        cursor = self.db.execute(f"SELECT * FROM {kind.table} WHERE {where}", parameters)
        names = [column[0].lstrip("_") for column in cursor.description]
        for values in cursor.fetchall():
            yield kind(**dict(zip(names, values, strict=True)))

    def columns(self) -> dict[str, list[str]]:
        return public_columns(self.db)

    def rows(self, name: str) -> list[dict[str, object]]:
        columns = self.columns()[name]
        quoted = ", ".join(f'"{column}"' for column in columns)
        found = self.db.execute(f'SELECT {quoted} FROM "{name}"')
        return [dict(zip(columns, values, strict=True)) for values in found]

    def _make_writer(self, table: str) -> tuple[str, Callable[[Row], Any]]:
        # An earlier release's checkpoint may have a column that must no longer be filled.
        columns = [column for column in _columns_of(self.db, table) if column in SCHEMA]
        names, marks = ", ".join(columns), ", ".join("?" * len(columns))
        statement = f"REPLACE INTO {table} ({names}) VALUES ({marks})"
        return statement, attrgetter(*(column.lstrip("_") for column in columns))


def public_columns(db: sqlite3.Connection) -> dict[str, list[str]]:
    """Of every relation, those of services too. A leading underscore makes a name private."""
    names = db.execute(
        "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') "
        "AND name NOT GLOB '_*' AND name NOT GLOB 'sqlite_*' ORDER BY name"
    )
    return {
        name: [column for column in _columns_of(db, name) if not column.startswith("_")]
        for (name,) in names.fetchall()
    }


def _columns_of(db: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])]


def open_for_reading(database: str) -> "closing[sqlite3.Connection]":
    """A connection for another thread, which sees the relations at one instant."""
    db = sqlite3.connect(f"{Path(database).absolute().as_uri()}?mode=ro", uri=True)
    db.execute("BEGIN")
    return closing(db)
