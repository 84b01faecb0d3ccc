import gzip
import itertools
import shlex
import subprocess
import sys
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

import pytest

import nbmapreduce as mr
from nbmapreduce.cli.main import main
from nbmapreduce.runtime.commands.key_fields import KeyFields

MAPPER = f"""#!{sys.executable}
import sys
for line in sys.stdin:
    print("reporter:counter:Words,Lines,1", file=sys.stderr)
    for word in line.split():
        print(word, 1, sep="\\t")
"""
REDUCER = f"""#!{sys.executable}
import itertools, sys
for word, pairs in itertools.groupby((line.split("\\t") for line in sys.stdin), lambda p: p[0]):
    print(word, sum(int(count) for _, count in pairs), sep="\\t")
"""
TEXTS = {"a.txt": "the cat\nthe dog\n" * 200, "b.txt": "a Cat\r\nthe end"}
COUNTS = Counter(" ".join(TEXTS.values()).split())


@pytest.fixture(autouse=True)
def course(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name, text in TEXTS.items():
        Path("in", name).write_bytes(text.encode())
    for name, source in {"map.py": MAPPER, "reduce.py": REDUCER}.items():
        Path(name).write_text(source)
        Path(name).chmod(0o755)


def streaming(flags, text=None):
    """The lines of each part."""
    if text is not None:
        Path("data").write_bytes(text)
    source = "in" if text is None else "data"
    main(
        ["streaming", "-input", source, "-output", "out", *shlex.split(flags)],
        standalone_mode=False,
    )
    assert Path("out/_SUCCESS").exists()
    return [part.read_bytes().splitlines() for part in sorted(Path("out").glob("part-*"))]


def test_word_count_from_a_shell():
    flags = "streaming -input in -output out -mapper map.py -reducer ./reduce.py"
    command = [
        sys.executable,
        "-c",
        "from nbmapreduce.cli.main import main; main()",
        *flags.split(),
    ]
    assert "Words.Lines=402" in subprocess.check_output(command, text=True)
    assert Path("out/part-00000").read_text() == "".join(
        f"{word}\t{count}\n" for word, count in sorted(COUNTS.items())
    )


def test_combiner_and_several_reducers(executor):
    parts = streaming("-mapper map.py -combiner reduce.py -reducer cat -numReduceTasks 3")
    assert len(parts) == 3 and all(
        part == sorted(part, key=lambda line: line.split()[0]) for part in parts
    )
    lines = [line.decode().split("\t") for part in parts for line in part]
    assert sorted(count for word, count in lines if word == "the") in (["1", "400"], ["401"])
    assert sum(int(count) for _, count in lines) == COUNTS.total()


def test_keys_are_sorted_by_bytes_and_any_bytes_pass(executor):
    text = b"b\t2\tx\nno tab\n\xe9\t1\nB\t3\nb\t1\n\n10\ta\n9\ta\n"
    assert streaming("-mapper cat -reducer cat", text) == [
        [b"\t", b"10\ta", b"9\ta", b"B\t3", b"b\t2\tx", b"b\t1", b"no tab\t", b"\xe9\t1"]
    ]


@pytest.mark.parametrize("flag", ["-reducer NONE", "-numReduceTasks 0", "-Dmapred.reduce.tasks=0"])
def test_map_only(inline, flag):
    assert streaming(f"-mapper 'tr a-z A-Z' {flag}", b"b\na\n") == [[b"B", b"A"]]


def test_environment(executor):
    Path("env.sh").write_text(
        'echo "$mapreduce_map_input_file $mapreduce_task_ismap $GREETING $my_setting $(wc -l)"'
    )
    reducer = """awk '{ print $1, $2, $3, $4, $5, ENVIRON["mapreduce_task_ismap"] }'"""
    flags = (
        f"-D my.setting=7 -cmdenv GREETING=a=b -mapper 'sh env.sh' -reducer {shlex.quote(reducer)}"
    )
    assert streaming(flags) == [[b"in/a.txt true a=b 7 400 false", b"in/b.txt true a=b 7 2 false"]]


def test_files_lie_beside_the_command(executor):
    Path("lib/words").mkdir(parents=True)
    Path("lib/words/stop.txt").write_text("the\n")
    Path("lib/keep.sh").write_text("#!/bin/sh\ngrep -vf stop/stop.txt\n")
    flags = "-files lib/keep.sh,lib/words#stop -mapper keep.sh -reducer NONE"
    assert streaming(flags, b"the\ncat\n") == [[b"cat"]]


def test_secondary_sort(executor):
    rows = [(f"k{n % 7}", (n * 37) % 101 - 50) for n in range(300)]
    parts = streaming(
        "-D stream.num.map.output.key.fields=2 -D mapreduce.partition.keypartitioner.options=-k1,1 "
        "-D mapreduce.job.output.key.comparator.class="
        "org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator "
        "-D 'mapreduce.partition.keycomparator.options=-k1,1 -k2,2nr' -numReduceTasks 3 "
        "-partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner "
        "-mapper cat -combiner cat -reducer cat",
        "".join(f"{key}\t{number}\tv\n" for key, number in rows).encode(),
    )
    got = [[(line.split()[0].decode(), int(line.split()[1])) for line in part] for part in parts]
    assert all(part == sorted(part, key=lambda row: (row[0], -row[1])) for part in got)
    assert sum(len({key for key, _ in part}) for part in got) == 7
    assert sorted(row for part in got for row in part) == sorted(rows)


def test_other_separators(inline):
    flags = (
        "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=2 "
        "-D map.output.key.field.separator=. -D mapred.text.key.comparator.options=-k2,2nr "
        "-D mapreduce.output.textoutputformat.separator=, -mapper cat"
    )
    assert streaming(flags, b"11.9.1.2\n11.14.2.3\n12.11.4\n") == [
        [b"11.14,2.3", b"12.11,4", b"11.9,1.2"]
    ]


@pytest.mark.parametrize(
    "options, ordered",
    [
        ("-n", [b"-2", b"-.5", b"x", b"1.25", b"1.5", b"10"]),
        ("-nr", [b"10", b"9.5", b"9"]),
        ("-r", [b"b", b"ab", b"a\0", b"a", b""]),
        ("-k2", [b"c", b"b\ta\tz", b"a\tb\ta", b"a\tb\tb"]),
        ("-k1.2,1.3n -k 1,1r", [b"a021", b"z100", b"b109"]),
    ],
)
def test_key_field_orders(options, ordered):
    rank = KeyFields.parse(options, b"\t").rank
    assert all(rank(a) < rank(b) for a, b in itertools.pairwise(ordered))


def test_splits_and_one_key_larger_than_memory():
    with mr.inline(memory="8MB"):
        reducer = "awk '$2 != NR { exit 1 } END { print NR }'"
        flags = f"-D mapred.max.split.size=2000000 -reducer {shlex.quote(reducer)}"
        text = b"".join(b"key\t%d\t%040d\n" % (n, 0) for n in range(1, 150_001))
        assert streaming(flags, text) == [[b"150000"]]
        assert len(mr.last_job().attempts) > 3


def test_compressed_output_and_tolerated_exit_status(inline):
    streaming(
        "-D mapred.output.compress=true -D stream.non.zero.exit.is.failure=false -mapper 'grep end'"
    )
    assert gzip.decompress(Path("out/part-00000.gz").read_bytes()) == b"the end\t\n"


def test_a_silent_failure_names_the_command_and_leaves_no_output(executor):
    with pytest.raises(mr.JobError, match="mapper `false` exited with status 1 on in/.*nothing"):
        streaming("-mapper false")
    assert not Path("out").exists()


def test_a_reducer_may_exit_early(inline):
    text = b"".join(b"%07d\tv\n" % n for n in range(200_000))
    assert streaming("-reducer 'head -n 1'", text) == [[b"0000000\tv"]]


def test_an_existing_output_is_kept_unless_overwritten(inline):
    streaming("", b"a\t1\n")
    with pytest.raises(mr.MapReduceError, match="overwrite"):
        streaming("", b"b\t1\n")
    assert streaming("--overwrite", b"c\t1\n") == [[b"c\t1"]]


def test_a_least_split_size_keeps_a_file_whole(inline):
    sizes = "-D mapred.max.split.size=20000 -mapper 'wc -l' -reducer cat"
    text = b"0123456789\n" * 6000
    assert len(streaming(sizes, text)[0]) > 1
    whole = "--overwrite -D mapreduce.input.fileinputformat.split.minsize=1000000"
    assert streaming(f"{sizes} {whole}", text) == [[b"6000\t"]]


def test_a_record_delimiter(executor):
    flags = "-D textinputformat.record.delimiter=%% -mapper cat -reducer NONE"
    assert streaming(flags, b"a%%b c%%d") == [[b"a", b"b c", b"d"]]


def test_a_lone_cr_ends_a_line(inline):
    assert streaming("-mapper 'wc -l' -reducer NONE", b"one\rtwo\rthree\r") == [[b"3"]]


def test_archives_are_unpacked_beside_the_command(executor):
    with zipfile.ZipFile("code.jar", "w") as archive:
        archive.write("map.py", "bin/map.py")
    with tarfile.open("lists.tar.gz", "w:gz") as archive:
        archive.add("in/b.txt", "b.txt")
    flags = "-archives code.jar#code,lists.tar.gz -mapper code/bin/map.py"
    reducer = "-reducer \"sh -c 'cat; tail -n 1 lists.tar.gz/b.txt'\""
    assert streaming(f"{flags} {reducer}", b"x\n") == [[b"x\t1", b"the end"]]


def test_lazy_output_writes_no_empty_parts(inline):
    assert len(streaming("-numReduceTasks 4", b"a\t1\n")) == 4
    assert streaming("-numReduceTasks 4 -lazyOutput --overwrite", b"a\t1\n") == [[b"a\t1"]]


def test_braces_in_the_input_and_a_suffix_on_the_output(inline):
    Path("in/c.txt").write_text("left out\n")
    flags = "-input 'in/{a,b}.txt' -output out.txt -reducer 'wc -l'"
    main(["streaming", *shlex.split(flags)], standalone_mode=False)
    assert Path("out.txt/part-00000").read_text().split() == ["402"]


def test_the_mapper_s_input_separator_and_the_job_s_id(inline):
    flags = (
        "-inputformat KeyValueTextInputFormat -D stream.map.input.field.separator=: "
        "-D stream.tmpdir=/tmp -reducer NONE -mapper \"sh -c 'cat; echo $mapreduce_job_id'\""
    )
    [[line, job]] = streaming(flags, b"a\tb\tc\n")
    assert line == b"a:b\tc" and job.startswith(b"job_")


def test_aggregate(executor):
    text = (
        b"LongValueSum:n\t1\n" * 6000
        + b"DoubleValueSum:big\t1e7\nLongValueMax:top\t9\nLongValueMax:top\t10\n"
        + b"UniqValueCount:kinds\ta\nUniqValueCount:kinds\ta\nUniqValueCount:kinds\tb\n"
    )
    assert streaming("-mapper cat -reducer aggregate", text) == [
        [b"big\t1.0E7", b"top\t10", b"n\t6000", b"kinds\t2"]
    ]


def test_a_partitioner_script(executor):
    Path("partition.py").write_text(
        "import sys\nfor line in sys.stdin:\n    print(int(line.split()[0]) % int(sys.argv[1]))\n"
    )
    parts = streaming(
        "-partitioner ./partition.py -numReduceTasks 3", b"".join(b"%d\tv\n" % n for n in range(7))
    )
    assert [[int(line.split()[0]) for line in part] for part in parts] == [
        [0, 3, 6],
        [1, 4],
        [2, 5],
    ]


@pytest.mark.parametrize("first", ["#!/usr/bin/env python3\r\n", "#!/no/such/python\n", ""])
def test_a_python_script_runs_however_it_was_saved(inline, monkeypatch, first):
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("PYTHONUTF8", "0")
    Path("upper.py").write_bytes(
        f"{first}import sys\r\nprint(sys.stdin.read().upper())\r\n".encode()
    )
    assert streaming("-mapper upper.py -reducer NONE", "café".encode()) == [["CAFÉ".encode(), b""]]


def test_another_script_with_crlf_is_refused_by_cause(inline):
    Path("copy.sh").write_bytes(b"#!/bin/sh\r\ncat\r\n")
    Path("copy.sh").chmod(0o755)
    with pytest.raises(mr.JobError, match="CRLF"):
        streaming("-mapper ./copy.sh")


@pytest.mark.parametrize(
    "flags, message",
    [
        ("-files absent.py", "absent.py"),
        ("-files map.py#../x", "cannot be a path"),
        ("-files map.py#x,reduce.py#x", "Two files are named x"),
        ("-archives map.py", "not a zip, jar or tar"),
        ("-mapper cat -reducer aggregate", "LongValueSum:KEY"),
        ("-partitioner 'sh -c \"sed s/.*/7/\"' -numReduceTasks 2", "from 0 to 1.*'7'"),
        ("-partitioner com.example.Mine", "KeyFieldBasedPartitioner"),
        ("-inputformat SequenceFileInputFormat", "TextInputFormat"),
        ("-D mapred.text.key.comparator.options=-k0", "count from 1"),
        ("-D stream.num.map.output.key.fields=two", "whole number"),
        ("-D stream.num.map.output.key.field=2", "not supported"),
    ],
)
def test_flags_that_cannot_work(inline, flags, message):
    with pytest.raises(mr.MapReduceError, match=message):
        streaming(flags)
