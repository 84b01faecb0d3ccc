"""JSON arrays, XML, workbooks and archives, beside the usual way to read each in one process."""

import io
import json
import random
import tarfile
from collections import Counter
from operator import add
from xml.etree import ElementTree

from benchmarks.digests import totals
from benchmarks.engines import start_nbmapreduce
from benchmarks.suite import Workload, faster

FILES = 8
ROWS = {"json": 600_000, "xml": 200_000, "xlsx": 16_000, "tar.gz": 800_000}
MEMBERS = 25


def sales(count):
    pick = random.Random(0).randrange
    return [
        {"store": f"s{pick(200)}", "qty": pick(1, 9), "cents": pick(9999), "note": f"order {n}"}
        for n in range(count)
    ]


def write_json(path, rows):
    path.write_text(json.dumps(rows))


def write_xml(path, rows):
    sale = (
        '<sale store="{store}"><qty>{qty}</qty><cents>{cents}</cents><note>{note}</note></sale>\n'
    )
    path.write_text(f"<sales>\n{''.join(map(sale.format_map, rows))}</sales>")


def write_xlsx(path, rows):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(row)
    book.save(path)


def write_tar(path, rows):
    lines = list(map("{store}\t{qty}\t{cents}\t{note}\n".format_map, rows))
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for number in range(MEMBERS):
            data = "".join(lines[number::MEMBERS]).encode()
            member = tarfile.TarInfo(f"logs/{number}.txt")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


WRITERS = {"json": write_json, "xml": write_xml, "xlsx": write_xlsx, "tar.gz": write_tar}


def inputs(bench):
    """The same rows as one file and as several. The first peer to ask writes them."""
    root = bench.scratch / "inputs"
    if not root.exists():
        every = sales(bench.scaled(max(ROWS.values())))
        for kind, write in WRITERS.items():
            rows = every[: bench.scaled(ROWS[kind])]
            for count in (1, FILES):
                (folder := root / f"{kind}-{count}").mkdir(parents=True)
                for part in range(count):
                    write(folder / f"{part}.{kind}", rows[part::count])
    return root


def row_takings(row):
    return row["store"], row["qty"] * row["cents"]


def element_takings(sale):
    return sale.get("store"), int(sale.findtext("qty")) * int(sale.findtext("cents"))


def line_takings(line):
    store, qty, cents, _ = line.split("\t")
    return store, int(qty) * int(cents)


TAKINGS = {"xml": element_takings, "tar.gz": line_takings}


class Ours:
    def __init__(self, bench):
        import nbmapreduce

        self.mr, self.root = nbmapreduce, inputs(bench)
        start_nbmapreduce(bench)

    def takings(self, kind, count):
        mr, folder = self.mr, self.root / f"{kind}-{count}"
        read = {"json": mr.read_json, "xlsx": mr.read_excel, "tar.gz": mr.read_text}
        records = mr.read_xml(folder, "sale") if kind == "xml" else read[kind](folder)
        with mr.options(progress=False):
            return totals(records.map(TAKINGS.get(kind, row_takings)).reduce_by_key(add).collect())


class Plain:
    """`json.load`, `iterparse`, `pandas.read_excel` and `tarfile`."""

    def __init__(self, bench):
        import pandas

        self.pandas, self.root = pandas, inputs(bench)

    def takings(self, kind, count):
        sums = Counter()
        read = getattr(self, kind.removesuffix(".gz"))
        for path in (self.root / f"{kind}-{count}").iterdir():
            for store, cents in map(TAKINGS.get(kind, row_takings), read(path)):
                sums[store] += cents
        return totals(list(sums.items()))

    def json(self, path):
        with open(path) as file:
            return json.load(file)

    def xml(self, path):
        for _, element in ElementTree.iterparse(path):
            if element.tag == "sale":
                yield element
                element.clear()

    def xlsx(self, path):
        return self.pandas.read_excel(path, engine="openpyxl").to_dict("records")

    def tar(self, path):
        with tarfile.open(path) as archive:
            for member in archive:
                yield from io.TextIOWrapper(archive.extractfile(member))


PEERS = {"nbmapreduce": Ours, "plain": Plain}
NAMES = {"json": "read_json", "xml": "read_xml", "xlsx": "read_excel", "tar.gz": "a tar.gz of text"}
WORKLOADS = [
    Workload(
        f"{name}, {files}", faster(speedup, "plain"), method="takings", arguments=(kind, count)
    )
    for kind, name in NAMES.items()
    for files, count, speedup in [("one file", 1, 1), (f"{FILES} files", FILES, 1.5)]
]
