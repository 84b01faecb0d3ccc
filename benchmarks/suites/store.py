"""Saving, scanning and looking up, each against the least that the same work can cost."""

import os
import random
import sqlite3
import statistics
import time

import nbmapreduce as mr
from benchmarks.engines import start_nbmapreduce
from benchmarks.suite import Figure, best_of

COLUMNS = 4
ROWS = (1 << 30) // (8 * COLUMNS)
PARTITIONS = 36  # each a little under one chunk
LOOKUPS = 200_000
SAVES = 1000
SAVES_TIMED = 15  # at each end, for a median


def _numbers(rows):
    """A cached dataset of `rows` rows of numbers, so that making them is not timed."""

    def table(part):
        import numpy as np
        import pyarrow as pa

        number = part.column(0)[0].as_py()
        values = np.arange(number, rows, PARTITIONS)
        return pa.record_batch({f"c{column}": values + column for column in range(COLUMNS)})

    parts = [{"part": number} for number in range(PARTITIONS)]
    numbers = mr.from_items(parts, partitions=PARTITIONS).map_batches(table).cache()
    assert numbers.count() == rows
    return numbers


def _write_and_sync(contents, folder):
    for copy in ("first", "second"):
        for number, data in enumerate(contents):
            with open(folder / f"{copy}-{number}", "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())


def _sum_with_pyarrow(paths, opener):
    import pyarrow as pa
    import pyarrow.compute as pc

    total = 0
    for path in paths:
        with opener(str(path)) as file:
            (records,) = pa.ipc.open_file(file).read_all().columns
            total += sum(pc.sum(column).as_py() for column in records.flatten())
    return total


def _sum_batch(batch):
    import pyarrow as pa
    import pyarrow.compute as pc

    return pa.record_batch({"sum": [sum(pc.sum(column).as_py() for column in batch.columns)]})


def save_and_scan(bench):
    import pyarrow as pa

    rows = max(bench.scaled(ROWS), PARTITIONS)
    with start_nbmapreduce(bench):
        numbers = _numbers(rows)
        saves, writes = [], []
        for turn in range(2):
            saves.append(best_of(1, lambda: numbers.save("numbers")))
            mr.store().prune()
            paths = sorted((bench.scratch / "store/volumes/0/chunks").iterdir())
            contents = [path.read_bytes() for path in paths]
            folder = bench.scratch / f"plain-{turn}"
            folder.mkdir()
            writes.append(best_of(1, lambda c=contents, f=folder: _write_and_sync(c, f)))
            del contents
            for path in folder.iterdir():
                path.unlink()
        numbers.uncache()
        saving, writing = min(saves), min(writes)
        detail = f"{saving:.2f} s against {writing:.2f} s"
        yield Figure("Saving 1 GB / writing and syncing twice", saving / writing, 2, detail=detail)

        def scan():
            return sum(row["sum"] for row in mr.load("numbers").map_batches(_sum_batch).collect())

        assert scan() == _sum_with_pyarrow(paths, pa.OSFile) == COLUMNS * rows * (rows + 2) // 2
        ours = best_of(3, scan)
        for name, opener in (("reading", pa.OSFile), ("mapping", pa.memory_map)):
            theirs = best_of(3, lambda opener=opener: _sum_with_pyarrow(paths, opener))
            detail = f"{ours:.2f} s against {theirs:.2f} s, summing every column"
            yield Figure(f"Scanning 1 GB / pyarrow {name} it", ours / theirs, 1.5, detail=detail)
        mr.store().delete("numbers")


def _key(number):
    return f"key-{number}"


def _microseconds(lookup, keys):
    def run():
        for key in keys:
            lookup(key)

    run()
    return best_of(3, run) / len(keys) * 1e6


def lookups(bench):
    costs = []
    for count in (bench.scaled(100_000), bench.scaled(10_000_000)):
        with start_nbmapreduce(bench):
            started = time.perf_counter()
            mr.from_items(range(count)).map(lambda n: (f"key-{n}", n)).save_index("keys")
            built = time.perf_counter() - started
            index = mr.load_index("keys")
            numbers = random.Random(0).choices(range(count), k=bench.scaled(LOOKUPS))
            keys = list(map(_key, numbers))
            assert [index[key] for key in keys] == [[number] for number in numbers]
            ours = _microseconds(index.__getitem__, keys)
        database = sqlite3.connect(bench.scratch / f"{count}.sqlite")
        database.executescript(
            "PRAGMA cache_size = -2000000; PRAGMA locking_mode = EXCLUSIVE;"
            "CREATE TABLE t(key TEXT PRIMARY KEY, value) WITHOUT ROWID"
        )
        with database:
            database.executemany(
                "INSERT INTO t VALUES (?, ?)", ((_key(n), n) for n in range(count))
            )
        select = database.cursor().execute
        theirs = _microseconds(
            lambda key, select=select: select(
                "SELECT value FROM t WHERE key = ?", (key,)
            ).fetchall(),
            keys,
        )
        database.close()
        costs.append(ours)
        detail = f"{ours:.2f} µs against {theirs:.2f} µs; built in {built:.1f} s"
        yield Figure(
            f"A warm lookup in {count:,} keys / sqlite3's", ours / theirs, 1, detail=detail
        )
    yield Figure("A lookup in the large index / in the small", costs[1] / costs[0], at_most=1.5)


def _bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _many_saves(bench, what, save):
    """In a store of its own, so that the early saves find it nearly empty."""
    count = max(bench.scaled(SAVES), 4 * SAVES_TIMED)
    folder, seconds = bench.scratch / what, []
    with mr.start(workers=2, slots=1, store=folder), mr.options(progress=False):
        records = mr.from_items([1, 2, 3], partitions=1)
        for number in range(count):
            if number == count // 2:
                halfway = _bytes_in(folder)
            seconds.append(best_of(1, lambda number=number: save(records, number)))
        assert sum(info.records for info in mr.store().infos()) == 3 * count
        size = _bytes_in(folder)
    early, late = map(statistics.median, (seconds[3 : 3 + SAVES_TIMED], seconds[-SAVES_TIMED:]))
    detail = f"{late * 1000:.1f} ms against {early * 1000:.1f} ms"
    yield Figure(f"The last of {count:,} {what} / the 10th", late / early, 1.5, detail=detail)
    detail = f"{size / 1e6:.2f} MB against {halfway / 1e6:.2f} MB"
    yield Figure(f"The size after {count:,} {what} / halfway", size / halfway, 2.1, detail=detail)


def many_saves(bench):
    yield from _many_saves(bench, "appends", lambda records, _: records.save("log", append=True))
    yield from _many_saves(bench, "tags", lambda records, number: records.save(f"day:{number}"))


MEASURES = [save_and_scan, lookups, many_saves]
