"""`csv.reader` over lines that are each one whole row."""

import csv

import numpy as np

from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.ops.text.characters import rows_with
from nbmapreduce.compiler.ops.text.splitting import between
from nbmapreduce.compiler.vectors.convert import typed
from nbmapreduce.compiler.vectors.nested import Lists
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import Indexes, Mask, Texts

QUOTE = ord('"')


@op("list(csv.reader({}))", "list")
@op("list(csv.reader({}, delimiter={}))", "list, =str")
def read_lines(a: Lists, delimiter: str = ",") -> Outcome:
    if not isinstance(lines := typed(a.flat), Texts) or (found := _rows(lines, delimiter)) is None:
        return None
    return Lists.of(a.lengths, found[0]), np.bincount(a.parents[found[1]], minlength=a.size) > 0


@op("list(csv.reader(io.StringIO({})))", "str")
@op("list(csv.reader(io.StringIO({}), delimiter={}))", "str, =str")
def read_text(lines: Texts, delimiter: str = ",") -> Outcome:
    found = _rows(lines, delimiter)
    return found and (Lists.of(np.ones(lines.size, np.int64), found[0]), found[1])


def _rows(lines: Texts, delimiter: str) -> tuple[Lists, Mask] | None:
    """Doubtful are empty lines, line breaks, and quotes that are not just around a field."""
    offsets, data = lines.bytes
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n\0' or not len(data):
        return None
    sizes = np.diff(offsets)
    doubtful = (sizes == 0) | (sizes > csv.field_size_limit())
    if data.min() <= ord("\r"):
        doubtful |= rows_with(lines, (data == 0) | (data == ord("\n")) | (data == ord("\r")))
    cuts, quotes = np.flatnonzero(data == ord(delimiter)), np.flatnonzero(data == QUOTE)
    if not len(quotes):
        return between(lines, cuts, cuts + 1), doubtful
    counts = np.diff(np.searchsorted(quotes, offsets))
    doubtful |= counts % 2 == 1
    quotes = quotes[~np.repeat(doubtful, counts)]
    cuts = cuts[np.searchsorted(quotes, cuts) % 2 == 0]
    rows = between(lines, cuts, cuts + 1)
    fields = rows.items
    assert isinstance(fields, Spans)
    opening, closing = quotes[::2], quotes[1::2]
    quoted: Indexes = np.searchsorted(fields.starts, opening, "right") - 1
    is_whole = (fields.starts[quoted] == opening) & (fields.ends[quoted] == closing + 1)
    doubtful[rows.parents[quoted[~is_whole]]] = True
    starts, ends = fields.starts.copy(), fields.ends.copy()
    starts[quoted], ends[quoted] = opening + 1, closing
    return rows.over(Spans(lines, starts, ends)), doubtful
