"""A job's steps as a Dataset. As in mrjob, what passes between them is the protocols' lines."""

import dataclasses
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.dataset.dataset import Dataset, from_items
from nbmapreduce.api.streaming.inputs import read_records
from nbmapreduce.api.streaming.job import job_variables, shuffled
from nbmapreduce.api.streaming.properties import Properties, java_class
from nbmapreduce.compiler import Analysis
from nbmapreduce.core.errors import UsageError
from nbmapreduce.formats.files.paths import InputFile, Paths
from nbmapreduce.mrjob import protocol, tasks
from nbmapreduce.mrjob.step import MRStep
from nbmapreduce.plan.operators import MapPartitions
from nbmapreduce.plan.steps import Kind, Step
from nbmapreduce.runtime.commands.job_files import JobFiles, named_path
from nbmapreduce.runtime.commands.streaming import KeySplit
from nbmapreduce.runtime.merging.ways import EncodedReduce

# With these, the lines that share a first field are exactly those that share a key.
_KEYED = (protocol.JSONProtocol, protocol.ReprProtocol, protocol.TextProtocol)
_SORT_VALUES = {
    "stream.num.map.output.key.fields": str(sys.maxsize),
    "mapreduce.partition.keypartitioner.options": "-k1,1",
}


class Chain:
    def __init__(self, job: Any) -> None:
        self._job, options = job, job.options
        self._steps: list[MRStep] = job.steps()
        if not self._steps or not all(isinstance(step, MRStep) for step in self._steps):
            raise UsageError(
                f"{type(job).__name__} needs a mapper or a reducer, or a steps() that returns a "
                "list of MRStep."
            )
        if any(step["mapper_raw"] for step in self._steps[1:]):
            raise UsageError("Only a job's first step can have a mapper_raw.")
        java_class(job.hadoop_input_format() or "", "input format", ["TextInputFormat"])
        java_class(job.hadoop_output_format() or "", "output format", ["TextOutputFormat"])
        named = {dest: getattr(options, dest) for dest in job._file_arg_dests}
        named = {dest: given for dest, given in named.items() if given}
        files = [*job.files(), *job.dirs(), *_listed(options.upload_files + options.upload_dirs)]
        files += [p for given in named.values() for p in _as_list(given)]
        self._setup = tasks.Setup(
            type(job),
            tuple(job._cl_args),
            JobFiles.declare(files, [*job.archives(), *_listed(options.upload_archives)]),
            {dest: _shipped_names(given) for dest, given in named.items()},
        )

    def input(self, paths: Sequence[str]) -> Dataset[Any]:
        """The files' lines, or for a `mapper_raw` their paths."""
        found = [Paths.declare(path).files() for path in paths]
        if not self._steps[0]["mapper_raw"]:
            given = self._properties(self._steps[0])
            runs = _sorted_runs(paths, found)
            first, *others = (read_records("mrjob", run, given, any_cr=False) for run in runs)
            return first.union(*others) if others else first
        files = [file for of_path in found for file in of_path]
        if not all(file.is_local for file in files):
            raise UsageError("mapper_raw opens local files. Download the input first.")
        return from_items([file.location for file in files], partitions=len(files))

    def output(self, lines: Dataset[Any]) -> Dataset[Any]:
        for number, step in enumerate(self._steps):
            if number and step.has("mapper") and step.jobconf != self._steps[number - 1].jobconf:
                lines = lines.repartition(lines.partitions)  # a task has one environment
            lines = self._through(lines, number, step)
        return lines

    def pairs(self, lines: Dataset[Any]) -> Dataset[Any]:
        parser = partial(tasks.output_parser, self._setup)
        return lines._apply(_task("map", parser, "parse_output"))

    def _through(self, lines: Dataset[Any], number: int, step: MRStep) -> Dataset[Any]:
        given = self._properties(step)
        reducers = given.number("mapreduce.job.reduces", 1, least=0)
        env = job_variables(given, reducers) | _assignments(self._job.options.cmdenv)
        setup = dataclasses.replace(self._setup, step=number, env=env)
        routing, order = given.routing(self._job.partitioner() or ""), given.comparator()
        split = given.key_split("map")
        given.refuse_unread()
        roles = step.roles(number == 0)
        if "mapper" in roles:
            mapper = partial(tasks.Mapper, setup)
            lines = lines._apply(_task("path_mapper", mapper, _label(step, "mapper")))
            roles.remove("mapper")
        if roles and not reducers:
            raise UsageError(
                f"Step {number + 1} has a {roles[-1]}, but its jobconf has 0 reducers."
            )
        read = roles and self._job.pick_protocols(number, roles[0])[0]
        reader = type(getattr(read, "__self__", None))
        by_group = split == KeySplit() and reader in _KEYED
        plain = len(roles) == 2 and not (step["combiner_init"] or step["combiner_final"])
        combiner = tried = None
        if by_group and plain and reader is protocol.JSONProtocol:
            # Any other combiner gets a shuffle of its own, as if the job had one map task.
            label, roles = _label(step, "combiner"), ["reducer"]
            combiner = declare.step("pair_mapper", tasks.Combiner(setup).combine, label=label)
            tried = _tried(setup, step)
        for role in roles:
            pairs = lines._map_stream("", partial(tasks.split_lines, split), grows=False)
            groups = shuffled(pairs, reducers, routing, order, combiner, tried)
            if by_group:
                lines = groups._apply(_reducer(setup, step, role))
            else:
                function = declare.shipped(partial(tasks.reduce_lines, setup, role), role)
                lines = groups._apply(MapPartitions(_label(step, role), function))
        return lines

    def _properties(self, step: MRStep) -> Properties:
        job = self._job
        given = _SORT_VALUES if job.sort_values() else {}
        given = given | job.jobconf() | _assignments(job.options.jobconf) | step.jobconf
        return Properties({name: _text(v) for name, v in given.items() if v is not None})


def _sorted_runs(paths: Sequence[str], found: list[list[InputFile]]) -> list[list[str]]:
    """A source reads its files once each and sorted, but mrjob reads them as they are named."""
    runs = [[paths[0]]]
    for path, (before, files) in zip(paths[1:], pairwise(found), strict=True):
        if files[0].location <= before[-1].location:
            runs.append([])
        runs[-1].append(path)
    return runs


def _task(kind: Kind, make: Any, label: str) -> Step:
    """A step whose function each task makes for itself."""
    analysis = Analysis("fused", "It is part of an MRJob, whose records are its protocols' lines.")
    return Step(kind, label, declare.shipped(make, label), analysis, task_class=True)


def _reducer(setup: tasks.Setup, step: MRStep, role: str) -> Step:
    return _task("pair_mapper", partial(tasks.Reducer, setup, role), _label(step, role))


def _tried(setup: tasks.Setup, step: MRStep) -> EncodedReduce:
    combine = tasks.Combiner(setup).combine_decoded
    return EncodedReduce(
        declare.step("pair_mapper", combine, label=_label(step, "combiner")),
        _task("pair_mapper", partial(tasks.TriedReducer, setup), _label(step, "reducer")),
        None,
        declare.step("pair_mapper", tasks.decoded, label="JSONProtocol"),
    )


def _label(step: MRStep, role: str) -> str:
    return getattr(step[role] or step[f"{role}_raw"], "__name__", role)


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _assignments(texts: Iterable[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise UsageError(f"{text!r} is not NAME=VALUE.")
    return dict(text.split("=", 1) for text in texts)


def _listed(texts: Iterable[str]) -> list[str]:
    return [name for text in texts for name in text.split(",")]


def _as_list(given: str | list[str]) -> list[str]:
    return given if isinstance(given, list) else [given]


def _shipped_names(given: str | list[str]) -> str | list[str]:
    names = [named_path(path)[0] for path in _as_list(given)]
    return names if isinstance(given, list) else names[0]
