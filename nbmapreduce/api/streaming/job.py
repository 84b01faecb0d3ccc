"""A Hadoop Streaming job, from its flags to a folder of output lines."""

import dataclasses
import os
import secrets
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.api.streaming.inputs import input_paths, read_records
from nbmapreduce.api.streaming.properties import Properties, java_class
from nbmapreduce.plan import nodes
from nbmapreduce.plan.operators import CombinedReduce
from nbmapreduce.plan.steps import Step
from nbmapreduce.runtime.commands.aggregate import aggregate
from nbmapreduce.runtime.commands.job_files import JobFiles
from nbmapreduce.runtime.commands.key_fields import KeyFields
from nbmapreduce.runtime.commands.pipe import Command
from nbmapreduce.runtime.commands.streaming import KeySplit, Streaming

_IDENTITIES = (".IdentityMapper", ".IdentityReducer")


def stream(
    inputs: Sequence[str],
    output: str,
    *,
    mapper: str | None = None,
    combiner: str | None = None,
    reducer: str | None = None,
    reduce_tasks: int | None = None,
    partitioner: str = "",
    input_format: str = "",
    files: Sequence[str] = (),
    archives: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    properties: Mapping[str, str] | None = None,
    lazy_output: bool = False,
    overwrite: bool = False,
) -> list[str]:
    """Run the job, and return the paths of the parts that it wrote."""
    given = Properties(properties or {})
    if reduce_tasks is None:
        reduce_tasks = given.number("mapreduce.job.reduces", 1, least=0)
    reduce_tasks = 0 if reducer == "NONE" else reduce_tasks
    job_id = f"job_local{secrets.randbelow(10**9)}_0001"
    variables = dict.fromkeys(["mapreduce_job_id", "mapred_job_id"], job_id)
    variables |= {**job_variables(given, reduce_tasks), **(env or {})}
    shipped = JobFiles.declare(files, archives)
    must_succeed = given.flag("stream.non.zero.exit.is.failure", True)

    def command(text: str | None, role: str) -> Command | None:
        if text in (None, "NONE", "aggregate") or text.endswith(_IDENTITIES):
            return None
        parsed = Command.parse(text, variables, role)
        words = (shipped.program(parsed.words[0]), *parsed.words[1:])
        return dataclasses.replace(parsed, words=words, must_succeed=must_succeed)

    scripted = _is_program(partitioner, shipped)
    job = Streaming(
        command(mapper, "mapper"),
        command(combiner, "combiner"),
        command(f"{partitioner} {reduce_tasks}" if scripted else None, "partitioner"),
        command(reducer, "reducer"),
        shipped,
        input_split=_input_split(given, input_format),
        map_separator=given.separator("stream.map.input.field.separator"),
        map_split=given.key_split("map"),
        output_split=given.key_split("reduce"),
        reduce_separator=given.separator("stream.reduce.input.field.separator"),
        output_separator=given.separator("mapreduce.output.textoutputformat.separator"),
        comparator=given.comparator(),
    )
    lines = read_records("streaming", input_paths(inputs), given)
    routing, compression = given.routing("" if scripted else partitioner), given.compression()
    given.refuse_unread()
    if reduce_tasks == 0:
        result = lines._map_stream("mapper", job.map_only)
    else:
        pairs = lines._map_stream("mapper", job.map)
        if scripted:
            groups = _shuffled_as_numbered(pairs, reduce_tasks, job.comparator)
        else:
            groups = shuffled(pairs, reduce_tasks, routing, job.comparator)
        if reducer == "aggregate":
            groups = groups.map(aggregate)
        result = groups._map_stream("reducer", job.reduce)
    return result._write_text_parts(
        output, overwrite, compression=compression, empty_parts=not lazy_output
    )


def job_variables(given: Properties, reducers: int) -> dict[str, str]:
    return {**given.variables(), "mapreduce_job_reduces": str(reducers)}


def shuffled(
    pairs: Dataset[Any],
    count: int,
    routing: KeyFields | None,
    order: KeyFields | None,
    combiner: Step | None = None,
    tried: CombinedReduce | None = None,
) -> Dataset[Any]:
    """Each key with its values, in the partition and the order that the key's fields say."""
    route = routing.partition if routing and count > 1 else None
    return _grouped(pairs, count, route, order and order.rank, combiner, tried)


def _shuffled_as_numbered(pairs: Dataset[Any], count: int, order: KeyFields | None) -> Dataset[Any]:
    """The same where each key is `(partition, key)`."""
    rank = (lambda numbered: order.rank(numbered[1])) if order else None
    groups = _grouped(pairs, count, lambda numbered, _: numbered[0], rank)
    return groups.map(lambda group: (group[0][1], group[1]))


def _grouped(
    pairs: Dataset[Any],
    count: int,
    route: Any,
    rank: Any,
    combiner: Step | None = None,
    tried: CombinedReduce | None = None,
) -> Dataset[Any]:
    key_order = declare.step("map", rank, label="comparator") if rank else None
    routing = declare.partitioner_step(route)
    return pairs._derive(
        nodes.Group((pairs._node,), count, "sort", combiner, routing, key_order, tried=tried)
    )


def _is_program(partitioner: str, shipped: JobFiles) -> bool:
    """A partitioner is a Java class's name, or a command as madoop takes."""
    if not partitioner:
        return False
    name = Command.parse(partitioner, None, "partitioner").words[0]
    found = shutil.which(name) or os.path.isfile(name)
    return bool(found or os.path.dirname(name) or shipped.program(name) != name)


def _input_split(given: Properties, input_format: str) -> KeySplit | None:
    """TextInputFormat's key is an offset, which Hadoop does not pass to the mapper."""
    kind = java_class(input_format, "input format", ["TextInputFormat", "KeyValueTextInputFormat"])
    separator = given.separator("mapreduce.input.keyvaluelinerecordreader.key.value.separator")
    return KeySplit(separator) if kind == "KeyValueTextInputFormat" else None
