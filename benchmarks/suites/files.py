"""Each reader and writer in a small aggregation; 10,000 small files; a 2 GB gzip file."""

import csv
import gzip
import io
import json
import os
import resource
import shutil
import sys
import time
from operator import add
from pathlib import Path

from benchmarks.digests import totals
from benchmarks.engines import start_nbmapreduce, start_spark
from benchmarks.suite import SLOTS, Figure, Workload, best_of, faster
from benchmarks.suites.reference.bag import Bag as ReferenceBag

FILES = 8
ROWS = 500_000
SMALL_FILES = 10_000
TINY_CSVS = 1000
GZIP_BYTES = 2_000_000_000  # before compression
SHEET_ROWS = 10_000
COLUMNS = ["store", "customer", "qty", "cents", "note"]


def inputs(bench):
    """The first of the reference sales in each format. The first peer to ask writes them."""
    root = bench.scratch / "inputs"
    if root.exists():
        return root
    import pyarrow as pa
    import pyarrow.parquet as pq

    sales = pa.concat_tables(map(pq.read_table, sorted((bench.data / "sales").glob("*.parquet"))))
    for name in ("csv", "jsonl", "parquet", "text", "small"):
        (root / name).mkdir(parents=True)
    count = min(bench.scaled(ROWS), len(sales)) // FILES
    for part in range(FILES):
        table = sales.slice(part * count, count)
        rows = table.to_pylist()
        pq.write_table(table, root / "parquet" / f"{part}.parquet")
        (root / "jsonl" / f"{part}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
        text = "".join(text_line(row) + "\n" for row in rows)
        (root / "text" / f"{part}.txt").write_text(text)
        (root / "csv" / f"{part}.csv").write_text(csv_text(rows))
    lines = text.splitlines(keepends=True)
    for number in range(bench.scaled(SMALL_FILES)):
        start = number * 10 % (len(lines) - 10)
        (root / "small" / f"{number:05}.txt").write_text("".join(lines[start : start + 10]))
    # Members end to end, as when logs are appended, make a large file in no time.
    member = gzip.compress(text.encode(), 6)
    with open(root / "large.txt.gz", "wb") as file:
        for _ in range(max(bench.scaled(GZIP_BYTES) // len(text), 1)):
            file.write(member)
    return root


def text_line(row):
    return f"{row['store']}\t{row['customer']}\t{row['qty']}\t{row['cents']}\t{row['note']}"


def csv_text(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def is_large(row):
    return row["qty"] > 2


def takings(row):
    return row["store"], row["qty"] * row["cents"]


def line_takings(line):
    store, _, qty, cents, _ = line.split("\t")
    return store, int(qty) * int(cents)


def file_lines(file):
    return os.path.basename(file[0])[:3], file[1].count("\n")


def csv_takings(lines):
    """The quickest plain way for a peer: no dict, and only the numbers that are used."""
    for store, _, qty, cents, _ in csv.reader(lines):
        if store != "store" or qty != "qty":
            count = int(qty)
            if count > 2:
                yield store, count * int(cents)


def mentions(line):
    return "zq" in line


def lines_written(folder):
    def digest():
        count = 0
        for path in Path(folder).glob("part*"):
            if path.suffix == ".parquet":
                import pyarrow.parquet as pq

                count += pq.read_metadata(path).num_rows
            else:
                data = path.read_bytes()
                count += data.count(b"\n") - data.startswith((b"store,customer", b'"store","cus'))
        shutil.rmtree(folder)
        return count

    return digest


def rows_in(path):
    """Read by pyarrow or openpyxl, whoever wrote them."""

    def digest():
        if path.suffix == ".xlsx":
            import openpyxl

            sheet = openpyxl.load_workbook(path, read_only=True).active
            return sum(row[3] for row in sheet.iter_rows(min_row=2, values_only=True))
        import pyarrow.dataset as ds

        kind = {".csv": "csv", ".gz": "csv", ".jsonl": "json"}.get(path.suffix, "parquet")
        table = ds.dataset(path, format=kind, partitioning="hive").to_table(["cents"])
        (shutil.rmtree if path.is_dir() else os.remove)(path)
        return int(table["cents"].to_numpy().sum())

    return digest


class Pandas:
    """The usual way to one file, or to `key=value` folders, in one process."""

    def __init__(self, bench):
        import pandas

        self.pandas, self.bench, self.root = pandas, bench, inputs(bench)

    def export(self, suffix, large=False):
        path = self.bench.scratch / f"out-{time.time_ns()}{suffix}"
        source = self.bench.data / "sales" if large else self.root / "parquet"
        frame = self.pandas.read_parquet(source)
        frame = frame[frame["qty"] > 2]
        if suffix == ".xlsx":
            frame.head(self.bench.scaled(SHEET_ROWS)).to_excel(path, index=False, engine="openpyxl")
        elif suffix == ".jsonl":
            frame.to_json(path, orient="records", lines=True)
        elif suffix.startswith(".csv"):
            frame.to_csv(
                path,
                index=False,
                compression={"method": "gzip", "compresslevel": 6} if suffix == ".csv.gz" else None,
            )
        else:
            frame.to_parquet(path, index=False, partition_cols=None if suffix else ["qty"])
        return rows_in(path)


class Peer:
    def __init__(self, bench):
        self.bench, self.root = bench, inputs(bench)

    def write(self, kind):
        """Parquet in, a filter, and the rows out, which leaves most of the time to the writer."""
        folder = str(self.bench.scratch / f"out-{time.time_ns()}")
        self.write_rows(kind, self.parquet_rows().filter(is_large), folder)
        return lines_written(folder)

    def read_text(self):
        return self.sums(self.lines("text").map(line_takings))

    def read_jsonl(self):
        return self.sums(self.json_rows().filter(is_large).map(takings))

    def read_parquet(self):
        return self.sums(self.parquet_rows().filter(is_large).map(takings))

    def small_files(self):
        return self.sums(self.lines("small").map(line_takings))

    def read_files(self):
        return self.sums(self.whole_files().map(file_lines))

    def gzip(self):
        return self.count(self.lines("large.txt.gz").filter(mentions))

    def count(self, records):
        return records.count()


class Ours(Peer):
    def __init__(self, bench):
        import nbmapreduce

        super().__init__(bench)
        self.mr = nbmapreduce
        start_nbmapreduce(bench)
        self.options = nbmapreduce.options(progress=False)
        self.options.__enter__()

    def close(self):
        self.options.__exit__(None, None, None)

    def sums(self, pairs):
        return totals(pairs.reduce_by_key(add).collect())

    def lines(self, name):
        return self.mr.read_text(self.root / name)

    def whole_files(self):
        return self.mr.read_files(self.root / "small")

    def json_rows(self):
        return self.mr.read_jsonl(self.root / "jsonl")

    def parquet_rows(self):
        return self.mr.read_parquet(self.root / "parquet")

    def read_csv(self, fresh):
        if fresh:  # as if the files had changed, so that their types are scanned again
            for path in (self.root / "csv").iterdir():
                path.touch()
        return self.sums(self.mr.read_csv(self.root / "csv").filter(is_large).map(takings))

    def write_rows(self, kind, rows, folder):
        getattr(rows.map(text_line) if kind == "text" else rows, f"write_{kind}")(folder)

    def export(self, suffix, large=False):
        path = self.bench.scratch / f"out-{time.time_ns()}{suffix}"
        rows = self.mr.read_parquet(self.bench.data / "sales") if large else self.parquet_rows()
        rows = rows.filter(is_large)
        if suffix == ".xlsx":
            rows.limit(self.bench.scaled(SHEET_ROWS)).write_excel(path)
        elif suffix:
            getattr(rows, f"write_{suffix.split('.')[1]}")(path)
        else:
            rows.write_parquet(path, partition_by="qty")
        return rows_in(path)


class Spark(Peer):
    """RDDs. Parquet has no RDD reader or writer, so it passes through a DataFrame."""

    def __init__(self, bench):
        super().__init__(bench)
        self.session = start_spark()
        self.context = self.session.sparkContext

    def sums(self, pairs):
        return totals(pairs.reduceByKey(add).collect())

    def lines(self, name):
        lines = self.context.textFile(str(self.root / name))
        return lines.coalesce(FILES) if name == "small" else lines

    def whole_files(self):
        return self.context.wholeTextFiles(str(self.root / "small"))

    def json_rows(self):
        return self.lines("jsonl").map(json.loads)

    def parquet_rows(self):
        return self.session.read.parquet(str(self.root / "parquet")).rdd

    def read_csv(self, fresh):
        return self.sums(self.lines("csv").mapPartitions(csv_takings))

    def write_rows(self, kind, rows, folder):
        if kind == "parquet":
            schema = "store string, customer long, qty long, cents long, note string"
            self.session.createDataFrame(rows, schema, verifySchema=False).write.parquet(folder)
        elif kind == "csv":
            rows.mapPartitions(csv_lines).saveAsTextFile(folder)
        else:
            rows.map(text_line if kind == "text" else row_json).saveAsTextFile(folder)


def row_json(row):
    return json.dumps(row.asDict())


def csv_lines(rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().splitlines()


def parquet_dicts(path):
    import pyarrow.parquet as pq

    return pq.read_table(path).to_pylist()


def write_parquet_part(folder, rows):
    import pyarrow as pa
    import pyarrow.parquet as pq

    name = f"part-{os.getpid()}-{time.time_ns()}.parquet"
    pq.write_table(pa.Table.from_pylist(list(rows)), Path(folder, name))
    return [name]


def whole_file(path):
    return path, Path(path).read_text()


class Bag(Peer):
    """dask.bag on a warm process pool, with small files batched as its documentation advises."""

    def __init__(self, bench):
        super().__init__(bench)
        reference = ReferenceBag(bench)
        self.bag, self.sums = reference.bag, reference.sums

    def count(self, records):
        return records.count().compute()

    def paths(self, name):
        return sorted(map(str, (self.root / name).iterdir()))

    def lines(self, name):
        if name.endswith(".gz"):
            return self.bag.read_text(str(self.root / name))
        paths = self.paths(name)
        return self.bag.read_text(paths, files_per_partition=max(len(paths) // FILES, 1))

    def whole_files(self):
        return self.bag.from_sequence(self.paths("small"), npartitions=FILES).map(whole_file)

    def json_rows(self):
        return self.lines("jsonl").map(json.loads)

    def parquet_rows(self):
        files = self.bag.from_sequence(self.paths("parquet"), partition_size=1)
        return files.map(parquet_dicts).flatten()

    def read_csv(self, fresh):
        return self.sums(self.lines("csv").map_partitions(csv_takings))

    def write_rows(self, kind, rows, folder):
        os.mkdir(folder)
        if kind == "parquet":
            rows.map_partitions(lambda some: write_parquet_part(folder, some)).compute()
            return
        if kind == "csv":
            lines = rows.map(dict.values).map_partitions(csv_lines)
        else:
            lines = rows.map(text_line if kind == "text" else json.dumps)
        lines.to_textfiles(f"{folder}/part-*", last_endline=True)


def peak_of_this_process(_):
    time.sleep(0.05)  # so that every slot gets one of these tasks
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return os.getpid(), peak / 2 ** (20 if sys.platform == "darwin" else 10)


def gzip_memory(bench):
    ours = Ours(bench)
    seconds = best_of(1, ours.gzip)
    probe = ours.mr.from_items(range(8 * SLOTS), 8 * SLOTS).map(peak_of_this_process)
    peaks = dict(probe.collect())
    ours.close()
    assert len(peaks) == SLOTS
    name = f"{bench.scaled(GZIP_BYTES) / 1e9:.2g} GB of gzipped text: peak of a task process"
    yield Figure(name, max(peaks.values()), at_most=500, unit="MB", detail=f"{seconds:.1f} s")


def tiny_csvs(bench):
    """The first read, which scans for types. Each repeat has files that were never read."""
    ours = Ours(bench)
    lines = (ours.root / "csv" / "0.csv").read_text().splitlines(keepends=True)
    count, times = bench.scaled(TINY_CSVS), []
    for repeat in range(4):
        folder = bench.scratch / f"tiny-{repeat}"
        folder.mkdir()
        for number in range(count):
            start = 1 + number * 10 % (len(lines) - 11)
            (folder / f"{number:04}.csv").write_text("".join(lines[:1] + lines[start : start + 10]))
        started = time.perf_counter()
        total = ours.mr.read_csv(folder).map(lambda row: row["qty"]).sum()
        middle = time.perf_counter()
        for path in sorted(folder.iterdir()):
            with open(path, newline="") as file:
                total -= sum(int(row["qty"]) for row in csv.DictReader(file))
        times.append((middle - started, time.perf_counter() - middle))
        assert total == 0
    ours.close()
    first, plain = map(min, zip(*times, strict=True))
    name = f"first read of {count:,} tiny CSV files: time over csv.DictReader's"
    yield Figure(name, first / plain, at_most=2, detail=f"{first:.3f} s against {plain:.3f} s")


BOTH = faster(1, "bag", "spark")
PEERS = {"nbmapreduce": Ours, "bag": Bag, "spark": Spark, "pandas": Pandas}
EXPORTS = {
    "one CSV file": ".csv",
    "one gzipped CSV file": ".csv.gz",
    "one JSON Lines file": ".jsonl",
    "one Parquet file": ".parquet",
    "write_excel": ".xlsx",
    "write_parquet with partition_by": "",
}
WORKLOADS = [
    Workload("read_text", BOTH),
    Workload("read_csv", faster(2, "bag", "spark"), arguments=(False,)),
    Workload("read_csv with the type scan", BOTH, method="read_csv", arguments=(True,)),
    Workload("read_jsonl", BOTH),
    Workload("read_parquet", BOTH),
    Workload("read_files on small files", BOTH, method="read_files"),
    Workload("read_text on small files", BOTH, method="small_files"),
    *(
        Workload(f"write_{kind}", BOTH, method="write", arguments=(kind,))
        for kind in ("text", "csv", "jsonl", "parquet")
    ),
    *(
        Workload(name, faster(1, "pandas"), method="export", arguments=(suffix,))
        for name, suffix in EXPORTS.items()
    ),
    *(
        Workload(f"{name}, large", faster(1, "pandas"), method="export", arguments=(suffix, True))
        for name, suffix in EXPORTS.items()
        if "parquet" in name.lower()
    ),
    Workload("read_text on gzip", BOTH, method="gzip", repeats=1),
]
MEASURES = [gzip_memory, tiny_csvs]
