"""The map and reduce tasks of a Hadoop Streaming job. Lines stay bytes from end to end."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.core.context import task
from nbmapreduce.core.errors import JobError
from nbmapreduce.formats.read.text import raw_lines
from nbmapreduce.formats.tables.arrays import text_bytes
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Pairs, Rows, batched
from nbmapreduce.records.order import Order
from nbmapreduce.runtime.commands.job_files import JobFiles
from nbmapreduce.runtime.commands.key_fields import KeyFields
from nbmapreduce.runtime.commands.pipe import Command
from nbmapreduce.runtime.shuffle.spill import buffered

COMBINING_SHARE = 6  # a combiner gets at most one part in this many of the slot's memory at once


def joined_lines(columns: Sequence[Batch], separator: bytes = b"") -> Any:
    """A block of bytes with a line per row, and `separator` between its columns."""
    between, end, nothing = (pa.scalar(text, pa.binary()) for text in (separator, b"\n", b""))
    parts = [part for column in columns for part in (column.array(), between)]
    return text_bytes(pc.binary_join_element_wise(*parts[:-1], end, nothing))


@dataclasses.dataclass(frozen=True)
class KeySplit:
    """A line's key is its first `fields` fields. With fewer separators, it is all key."""

    separator: bytes = b"\t"
    fields: int = 1

    def __call__(self, block: bytes) -> Pairs:
        if self.fields == 1 == len(self.separator) and (pairs := self._split_in_two(block)):
            return pairs
        separator = pa.scalar(self.separator, pa.binary())
        parts = pc.split_pattern(raw_lines(block).array(), self.separator, max_splits=self.fields)
        keys = pc.binary_join(pc.list_slice(parts, 0, self.fields), separator)
        values = pc.binary_join(pc.list_slice(parts, self.fields), separator)
        return Pairs(Column(keys), Column(values))

    def _split_in_two(self, block: bytes) -> Pairs | None:
        """The usual block, in which each line has exactly one separator; otherwise None."""
        if self.separator == b"\n":
            return None
        data = np.frombuffer(block, np.uint8)
        cuts = np.flatnonzero((data == self.separator[0]) | (data == ord("\n")))
        if data[cuts].tobytes() != (self.separator + b"\n") * (len(cuts) // 2):
            return None
        # The block as it lies is an array of key, separator, value, LF, key...
        offsets = np.zeros(2 * len(cuts) + 1, np.int32)
        offsets[1::2], offsets[2::2] = cuts, cuts + 1
        pieces = Column(codec.text_array(offsets, block).view(pa.binary()))
        keys = np.arange(0, len(pieces), 4)
        return Pairs(pieces.take(keys), pieces.take(keys + 2))


@dataclasses.dataclass(frozen=True)
class Streaming:
    """A method for each kind of task in a job. A command of None passes its lines on."""

    mapper: Command | None
    combiner: Command | None
    partitioner: Command | None  # prints the number of each line's reducer
    reducer: Command | None
    files: JobFiles
    input_split: KeySplit | None  # None if an input line is all value
    map_separator: bytes
    map_split: KeySplit
    output_split: KeySplit
    reduce_separator: bytes
    output_separator: bytes
    comparator: KeyFields | None

    def map_only(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        folder = self.files.folder()
        for block in self._mapped(batches, folder):
            yield self._output(block, self.map_split)

    def map(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        folder = self.files.folder()
        pairs = map(self.map_split, self._mapped(batches, folder))
        combined = self._combined(pairs, folder) if self.combiner else pairs
        return self._numbered(combined, self.partitioner, folder) if self.partitioner else combined

    def reduce(self, groups: Iterator[Batch]) -> Iterator[Batch]:
        lines = (self._reducer_input(pairs) for batch in groups for pairs in _ungrouped(batch))
        folder = self.files.folder()
        for block in _run(self.reducer, lines, folder, mapreduce_task_ismap="false"):
            yield self._output(block, self.output_split)

    def _combined(self, pairs: Iterator[Pairs], folder: str | None) -> Iterator[Pairs]:
        for held in buffered(pairs, task().host.memory // COMBINING_SHARE):
            lines = (self._reducer_input(piece) for piece in self._sorted(held).pieces())
            output = _run(self.combiner, lines, folder, mapreduce_task_ismap="true")
            yield from map(self.map_split, output)

    def _numbered(
        self, pairs: Iterator[Pairs], partitioner: Command, folder: str | None
    ) -> Iterator[Pairs]:
        """Each key becomes `(partition, key)`."""
        count = int(partitioner.words[-1])
        valid = {b"%d" % number: number for number in range(count)}
        for held in buffered(pairs, task().host.memory // COMBINING_SHARE):
            lines = joined_lines([held.keys, held.values], self.map_split.separator)
            printed = b"".join(_run(partitioner, [lines], folder)).split()
            numbers = list(map(valid.get, printed))
            if len(numbers) != len(held) or None in numbers:
                wrong = [text.decode(errors="replace") for text in printed if text not in valid]
                what = repr(wrong[0]) if wrong else f"{len(numbers)} numbers"
                raise JobError(
                    f"{partitioner} must print a number from 0 to {count - 1} for each line that "
                    f"it reads. For {len(held)} lines it printed {what}."
                )
            yield Pairs(Pairs(Rows(numbers), held.keys), held.values)

    def _mapper_input(self, batch: Batch) -> Any:
        lines = joined_lines([batch])
        if self.input_split is None:
            return lines
        pairs = self.input_split(bytes(lines))
        return joined_lines([pairs.keys, pairs.values], self.map_separator)

    def _mapped(self, batches: Iterator[Batch], folder: str | None) -> Iterator[bytes]:
        # Small files share a task, but each has its own child, which is told the file's name.
        for path, of_file in itertools.groupby(batches, lambda b: b.origin and b.origin.path):
            yield from _run(
                self.mapper,
                map(self._mapper_input, of_file),
                folder,
                mapreduce_task_ismap="true",
                mapreduce_map_input_file=str(path),
                map_input_file=str(path),
            )

    def _sorted(self, pairs: Pairs) -> Pairs:
        keys = pairs.keys
        if self.comparator:
            keys = Pairs(Rows(list(map(self.comparator.rank, keys.rows()))), keys)
        return pairs.take(Order().argsort(keys))

    def _reducer_input(self, pairs: Batch) -> Any:
        assert isinstance(pairs, Pairs)
        return joined_lines([pairs.keys, pairs.values], self.reduce_separator)

    def _output(self, block: bytes, split: KeySplit) -> Batch:
        if split.separator != self.output_separator:
            pairs = split(block)
            block = bytes(joined_lines([pairs.keys, pairs.values], self.output_separator))
        return raw_lines(block)


def _run(
    command: Command | None, blocks: Iterable[Any], folder: str | None, **env: str
) -> Iterator[bytes]:
    if command is None:
        return map(bytes, blocks)
    return dataclasses.replace(command, folder=folder or command.folder).run(blocks, env)


def _ungrouped(batch: Batch) -> Iterator[Pairs]:
    """A pair for each value of each group, since a reducer reads its key on every line."""
    groups = Pairs.of(batch)
    assert groups is not None
    if isinstance(groups.values, Column):
        lists = groups.values.array()
        keys = groups.keys.array().take(pc.list_parent_indices(lists))
        yield Pairs(Column(keys), Column(lists.flatten()))
        return
    for key, values in groups.rows():  # few, or so many that they lie on disk
        for piece in batched(values):
            yield Pairs(Rows([key] * len(piece)), piece)
