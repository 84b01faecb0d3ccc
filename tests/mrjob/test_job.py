import functools
import io
from collections import Counter
from pathlib import Path

import pytest

import nbmapreduce as mr
from nbmapreduce.mrjob import MRJob, MRStep
from nbmapreduce.mrjob.compat import jobconf_from_env
from tests.mrjob.jobs import Counting, Words

LINES = ["the cat", "the dog"] * 3000


def output(job_class, text, *args):
    job = job_class(args).sandbox(stdin=io.BytesIO(text.encode()))
    job.run_job()
    return job.stdout.getvalue().decode(), job.stderr.getvalue().decode()


def test_a_dataset_s_lines_go_in_and_pairs_come_out(executor):
    class Local(Words):
        def reducer(self, word, counts):
            yield (word, len(word)), sum(counts)

    assert mr.from_items(LINES, 3).mrjob(Local).collect() == [
        (["cat", 3], 3000),
        (["dog", 3], 3000),
        (["the", 3], 6000),
    ]


def test_the_combiner_runs_before_the_shuffle(inline):
    mr.from_items(LINES, 2).mrjob(Words).collect()
    assert mr.last_job().stages[0].records_out == 6


def test_counters_are_printed_and_the_output_may_go_to_a_folder(inline, tmp_path):
    for _ in range(2):
        printed, log = output(Counting, "a b\na\n", "-o", tmp_path / "out.txt")
        assert printed == "" and "\tlines\n\t\tseen; in all=2\n" in log
    assert (tmp_path / "out.txt/part-00000").exists()


def test_jobconf_sets_the_reducers_and_the_key_fields(executor, tmp_path):
    class Hottest(MRJob):
        def steps(self):
            jobconf = {
                "stream.num.map.output.key.fields": 2,
                "mapreduce.partition.keypartitioner.options": "-k1,1",
                "mapreduce.partition.keycomparator.options": "-k1,1 -k2,2nr",
                "mapreduce.job.reduces": 3,
            }
            return [MRStep(mapper=self.reading, reducer=self.first_three, jobconf=jobconf)]

        def reading(self, _, line):
            yield f"station {int(line) % 7}", int(line)

        def first_three(self, station, readings):
            yield station, [next(readings) for _ in range(3)]

    hottest = mr.from_items(map(str, range(7000))).mrjob(Hottest)
    assert hottest.partitions == 3
    assert hottest.to_dict() == {f"station {n}": [6993 + n, 6986 + n, 6979 + n] for n in range(7)}


def test_each_step_sees_its_own_jobconf(inline):
    class Twice(MRJob):
        def steps(self):
            return [MRStep(mapper=self.tag, jobconf={"my.tag": tag}) for tag in "ab"]

        def tag(self, _, line):
            yield None, line + jobconf_from_env("my.tag")

    assert mr.from_items(["x", "y"]).mrjob(Twice).values().collect() == ["xab", "yab"]


def test_an_error_names_the_method_and_the_input_line(inline, tmp_path):
    class Sets(MRJob):
        def mapper(self, _, line):
            yield line, {1} if line == "bad" else 1

    (tmp_path / "in.txt").write_text("good\nbad\n")
    with pytest.raises(mr.JobError, match=r"(?s)(?=.*in.txt, line 2).*set is not JSON"):
        mr.read_text(tmp_path / "in.txt").mrjob(Sets).collect()
    with pytest.raises(SystemExit, match="set is not JSON"):
        output(Sets, "bad\n")


def test_a_combiner_that_changes_the_answer_is_refused(inline):
    class Lengths(Words):
        def reducer(self, word, counts):
            yield word, len(list(counts))

    with pytest.raises(mr.MapReduceError, match="combiner changes the reducer's answer"):
        mr.from_items(LINES, 2).mrjob(Lengths).collect()


def test_a_combiner_may_change_the_rounding(executor):
    class Total(Words):
        def mapper(self, _, line):
            yield "total", 1 / int(line)

    totals = mr.from_items(map(str, range(1, 100)), 3).mrjob(Total).to_dict()
    assert totals == {"total": pytest.approx(sum(1 / n for n in range(1, 100)))}


def test_each_task_starts_with_the_class_attributes_as_declared(executor):
    class InMapper(MRJob):
        counts, unit = Counter(), {}

        def mapper_init(self):
            self.unit["size"] = 1

        def mapper(self, _, line):
            self.counts.update(line.split())

        def mapper_final(self):
            return self.counts.items()

        def reducer_init(self):
            self.unit["size"] = 1000

        def reducer(self, word, counts):
            yield word, sum(counts) / self.unit["size"]

    assert mr.from_items(LINES, 6).mrjob(InMapper).to_dict() == {"the": 6, "cat": 3, "dog": 3}


def test_a_mapper_and_a_reducer_may_share_a_cached_function(inline):
    size = functools.cache(lambda word: len(word))

    class Sizes(MRJob):
        def mapper(self, _, line):
            yield line, size(line)

        def reducer(self, line, sizes):
            yield size(line), sum(sizes)

    assert mr.from_items(["ab", "ab"]).mrjob(Sizes).collect() == [(2, 4)]


def test_a_reducer_that_counts_on_what_a_mapper_left_is_refused(executor):
    total = Counter()

    class Shares(Words):
        lines = 0

        def mapper(self, _, line):
            Shares.lines += 1
            yield line, 1

        def reducer(self, line, counts):
            yield line, self.share(sum(counts))

        def share(self, count):
            return count / max(self.lines, 1)

    class ThroughACell(Words):
        def mapper(self, _, line):
            total["lines"] += 1
            yield line, 1

        def reducer(self, line, counts):
            yield line, total["lines"]

    for job, message in [(Shares, "`lines`, and share uses"), (ThroughACell, "`total`, and red")]:
        with pytest.raises(mr.JobError, match=f"mapper of step 1 changes {message}"):
            mr.from_items(LINES, 2).mrjob(job).collect()


@pytest.mark.parametrize(
    "members, message",
    [
        ({"mapper_cmd": lambda self: "cat"}, "mapper_cmd is not supported"),
        ({"spark": print}, "Spark or jar step"),
        ({"HADOOP_INPUT_FORMAT": "SequenceFileInputFormat"}, "input format"),
        ({"JOBCONF": {"mapred.reduce.tasks": 0}}, "0 reducers"),
        ({"FILES": ["absent.txt"]}, "absent.txt"),
        ({"steps": lambda self: []}, "needs a mapper or a reducer"),
    ],
)
def test_what_cannot_run_is_refused_by_name(inline, members, message):
    with pytest.raises(mr.MapReduceError, match=message):
        mr.from_items(LINES).mrjob(type("Job", (Words,), members))


def test_wrong_arguments(inline):
    with pytest.raises(ValueError, match="invalid choice: 'emr'"):
        Words(["-r", "emr"])
    with pytest.raises(mr.MapReduceError, match="name no input"):
        mr.from_items(LINES).mrjob(Words, [Path("other.txt")])
    with pytest.raises(mr.MapReduceError, match="lines of text or bytes"):
        mr.from_items([1]).mrjob(Words).collect()
    with pytest.raises(mr.MapReduceError, match="class that extends"):
        mr.from_items(LINES).mrjob(Words([]))
