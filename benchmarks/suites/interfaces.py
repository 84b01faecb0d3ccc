"""The magics and the commands, each against the same work by the Dataset or by plain tools."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import nbmapreduce as mr
from benchmarks.engines import start_nbmapreduce
from benchmarks.inputs import words, zipf
from benchmarks.suite import SLOTS
from benchmarks.suites._kernel import best_in_turns, ratio, running_kernel

LINES = {"small": 200, "large": 400_000}  # of about 50 bytes each
CHAIN = {"small": 10, "large": 300}  # links, whose closure has half their square
SECONDS = 0.3  # for each comparison, unless two rounds take longer


def best(*variants):
    return best_in_turns(SECONDS, *variants, least_rounds=2)


def write_log(bench, size):
    """Lines of a user, a number and a few words. Returns the file's name."""
    rng, count = np.random.default_rng(), max(bench.scaled(LINES[size]), LINES["small"])
    users, vocabulary = words(rng, 3_000, 4, 8), words(rng, 30_000, 2, 10)
    rows = zip(
        users[zipf(rng, len(users), count)],
        rng.integers(0, 5_000, count),
        vocabulary[zipf(rng, len(vocabulary), count * 6)].reshape(count, 6),
        strict=True,
    )
    lines = (f"{user} {number} {' '.join(text)}\n" for user, number, text in rows)
    (bench.scratch / f"{size}.log").write_text("".join(lines), newline="\n")
    return f"{size}.log"


LOAD = "import nbmapreduce as mr\n%load_ext nbmapreduce"
INPUTS = """
import collections, operator, sqlite3, pandas
path = {path!r}
lines = open(path).read().splitlines()
frame = pandas.DataFrame([line.split()[:2] for line in lines], columns=["user", "n"])
frame["n"] = frame["n"].astype(int)
mr.read_text(path).save("log")
links = [(n, n + 1) for n in range({chain})]

def word_pairs(text):
    return text.flat_map(lambda line: line.split()).map(lambda word: (word, 1))

def word_count(text):
    return word_pairs(text).reduce_by_key(operator.add)

def filled(dataset):
    dataset = dataset.cache()
    dataset.count()
    return dataset

pairs = filled(word_pairs(mr.read_text(path)))
"""
MAPPER = "def mapper(line):\n    for word in line.split():\n        yield word, 1\n"
REDUCER = "def reducer(key, values):\n    yield key, sum(values)\n"
CLOSURE = """
db = sqlite3.connect(":memory:")
db.execute("CREATE TABLE links(a, b)")
db.executemany("INSERT INTO links VALUES (?, ?)", links)
out = db.execute('''WITH RECURSIVE path(a, b) AS (
    SELECT * FROM links UNION SELECT path.a, links.b FROM path JOIN links ON path.b = links.a
) SELECT * FROM path ORDER BY a, b''').fetchall()
"""
# Each has the magic's cell, the other's, and the expression that makes their `out` comparable.
RECORDS = "collections.Counter(out)"
MAGICS = {
    "%%mapreduce on a path / the Dataset": (
        f"%%mapreduce $path -o out\n{MAPPER}{REDUCER}",
        "out = filled(word_count(mr.read_text(path)))",
        RECORDS,
    ),
    "%%mapreduce on a list / the Dataset": (
        f"%%mapreduce lines -o out\n{MAPPER}{REDUCER}",
        "out = filled(word_count(mr.from_items(lines)))",
        RECORDS,
    ),
    "%%mapreduce on a DataFrame / the Dataset": (
        f"%%mapreduce frame -o out\ndef mapper(row):\n    yield row['user'], row['n']\n{REDUCER}",
        "rows = mr.from_arrow(frame).map(lambda row: (row['user'], row['n']))\n"
        "out = filled(rows.reduce_by_key(operator.add))",
        RECORDS,
    ),
    "%%mapreduce on a tag / the Dataset": (
        f"%%mapreduce tag:log -o out\n{MAPPER}{REDUCER}",
        "out = filled(word_count(mr.load('log')))",
        RECORDS,
    ),
    "%%mapreduce with a combiner / the Dataset": (
        f"%%mapreduce $path -o out\n{MAPPER}{REDUCER}combiner = reducer",
        "out = filled(word_count(mr.read_text(path)))",
        RECORDS,
    ),
    "%%mapreduce --inline / the Dataset, inline": (
        f"%%mapreduce $path -o out --inline\n{MAPPER}{REDUCER}",
        "with mr.inline(): out = word_count(mr.read_text(path)).collect()",
        RECORDS,
    ),
    "%%map / the Dataset": (
        f"%%map $path -o out\n{MAPPER}",
        "out = filled(word_pairs(mr.read_text(path)))",
        "dict(out.reduce_by_key(operator.add).collect())",
    ),
    "%%map --inline / the Dataset, inline": (
        f"%%map $path -o out --inline\n{MAPPER}",
        "with mr.inline(): out = filled(word_pairs(mr.read_text(path))).count()",
        "out if isinstance(out, int) else out.count()",
    ),
    "%%reduce / the Dataset": (
        f"%%reduce pairs -o out\n{REDUCER}",
        "out = filled(pairs.reduce_by_key(operator.add))",
        RECORDS,
    ),
    "%%overlog / a recursive query in sqlite3": (
        "%%overlog -i links -o out\n"
        "path(A, B) :- links(A, B).\npath(A, C) :- path(A, B), links(B, C).",
        CLOSURE,
        "out if isinstance(out, list) else out['path']",
    ),
    "%mr put / save()": (
        "%mr put copy $path",
        "mr.read_text(path).save('copy')",
        "mr.load('copy').collect()",
    ),
}


def magics(bench):
    with running_kernel(bench) as kernel:
        kernel.run(f"{LOAD}\nmr.start(workers={SLOTS}, slots=1, store='store')")
        for size in LINES:
            chain = max(bench.scaled(CHAIN[size]), CHAIN["small"])
            kernel.run(INPUTS.format(path=write_log(bench, size), chain=chain))
            for name, (magic, other, answer) in MAGICS.items():
                kernel.run(other)
                kernel.run(f"expected = {answer}")
                assert kernel.run(magic, f"({answer}) == expected"), name
                turns = (partial(kernel.timed, cell) for cell in (magic, other))
                yield ratio(f"{name}, {size}", *best(*turns))


def first_cell(bench):
    """From a kernel that has imported nothing, cluster start included."""
    path = write_log(bench, "small")
    job = f"out = mr.read_text({path!r}).flat_map(str.split).frequencies().collect()"
    magic = f"%%mapreduce {path} -o out\n{MAPPER}{REDUCER}"
    expected = len(set((bench.scratch / path).read_text().split()))

    def first(*cells):
        with running_kernel(bench) as kernel:
            seconds = kernel.timed(LOAD, *cells)
            assert kernel.run("", "len(list(out))") == expected
            return seconds

    unwatched, watched, as_magic = best(
        partial(first, f"with mr.options(progress=False): {job}"),
        partial(first, job),
        partial(first, magic),
    )
    yield ratio("A kernel's first action / the same with no view", watched, unwatched)
    yield ratio("A kernel's first %%mapreduce / that action with no view", as_magic, unwatched)


NBMAPREDUCE = [sys.executable, "-m", "nbmapreduce"]
AWK_MAPPER = """awk '{ for (i = 1; i <= NF; i++) print $i "\\t1" }'"""
AWK_REDUCER = (
    """awk -F '\\t' '$1 "" != key { if (NR > 1) print key "\\t" n; key = $1 ""; n = 0 } """
    """{ n += $2 } END { print key "\\t" n }'"""
)
COUNTER = """
import collections, re, sys
counts = collections.Counter()
for line in open(sys.argv[1]):
    counts.update(re.findall(r"[^\\W\\d_]+", line.lower()))
for word, count in counts.most_common(1):
    print(word, f"{count:,}")
"""


def python(source, *arguments):
    return [sys.executable, "-c", source, *arguments]


def inline(source):
    return python(f"import nbmapreduce as mr\nmr.inline()\n{source}")


def compare(name, ours, theirs, agree=lambda ours, theirs: ours == theirs, before=lambda: None):
    """Two commands, from start to exit. `agree` gets what they printed."""
    printed = {}

    def timed(command):
        before()
        started = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
        seconds = time.perf_counter() - started
        printed[command is ours] = done.stdout.decode()
        return seconds

    figure = ratio(name, *best(partial(timed, ours), partial(timed, theirs)))
    assert agree(printed[True], printed[False]), name
    return figure


def job_commands(bench):
    yield compare(
        "--help / importing click",
        [*NBMAPREDUCE, "--help"],
        python("import click"),
        lambda ours, _: "streaming" in ours,
    )
    os.environ["LC_ALL"] = "C"  # so that sort compares bytes, which is also its fastest
    for size in LINES:
        path = write_log(bench, size)
        yield compare(
            f"demo / a Counter in plain Python, {size}",
            [*NBMAPREDUCE, "demo", path, "--top", "1"],
            python(COUNTER, path),
            lambda ours, theirs: theirs.split()[1] in ours.split(),
        )
        flags = ["-input", path, "-output", "counts", "--overwrite"]
        yield compare(
            f"streaming / mapper, sort and reducer in a shell, {size}",
            [*NBMAPREDUCE, "streaming", *flags, "-mapper", AWK_MAPPER, "-reducer", AWK_REDUCER],
            ["sh", "-c", f"{AWK_MAPPER} {path} | sort | {AWK_REDUCER}"],
            lambda _, theirs: Path("counts/part-00000").read_text() == theirs,
        )


def store_commands(bench):
    mr.inline()
    for size in LINES:
        path = write_log(bench, size)
        text = Path(path).read_text()
        yield compare(
            f"put / save() in a script, {size}",
            [*NBMAPREDUCE, "put", size, path],
            inline(f"print(mr.read_text({path!r}).save({size!r}).records)"),
            lambda ours, theirs: f" {int(theirs):,} records" in ours,
        )
        mr.store().prune()
        yield compare(
            f"cat / a loop over load() in a script, {size}",
            [*NBMAPREDUCE, "cat", size],
            inline(f"import sys; sys.stdout.writelines(f'{{r}}\\n' for r in mr.load({size!r}))"),
            lambda ours, theirs, text=text: ours == theirs == text,
        )
        yield compare(
            f"ls / store().ls() in a script, {size}",
            [*NBMAPREDUCE, "ls"],
            inline("print(*mr.store().ls(), sep='\\n')"),
        )
        yield compare(
            f"fsck / store().fsck() in a script, {size}",
            [*NBMAPREDUCE, "fsck"],
            inline("print(mr.store().fsck())"),
        )
        yield compare(
            f"rm / store().delete() in a script, {size}",
            [*NBMAPREDUCE, "rm", "doomed"],
            inline("mr.store().delete('doomed')"),
            lambda *_: "doomed" not in mr.store().ls(),
            before=partial(mr.read_text(path).save, "doomed"),
        )


def cluster_commands(bench):
    with start_nbmapreduce(bench) as cluster:
        connect = f"import nbmapreduce as mr\ncluster = mr.connect({cluster.connection_file!r})\n"
        for size, tasks in {"small": 2, "large": bench.scaled(5_000)}.items():
            mr.from_items(range(tasks), partitions=tasks).count()
            yield compare(
                f"status / the cluster's repr in a script, {size}",
                [*NBMAPREDUCE, "status", cluster.connection_file],
                python(f"{connect}print(cluster)"),
                lambda ours, theirs: ours.startswith(theirs),
            )
            yield compare(
                f"jobs / relation('job') in a script, {size}",
                [*NBMAPREDUCE, "jobs", cluster.connection_file],
                python(f"{connect}print(len(cluster.relation('job')))"),
                lambda ours, theirs: len(ours.splitlines()) == int(theirs) + 1,
            )


MEASURES = [magics, first_cell, job_commands, store_commands, cluster_commands]
