"""What a scan finds out about a file."""

import bisect
import dataclasses
from collections.abc import Collection
from typing import NamedTuple

from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.csv.asides import Sums
from nbmapreduce.formats.csv.layout import CsvLayout
from nbmapreduce.formats.csv.spellings import Spelling
from nbmapreduce.formats.read.blocks import BlockStart

MOST_FRACTIONS = 1000  # a column with more distinct values holds measurements, not versions


class Example(NamedTuple):
    cell: str
    position: BlockStart | None = None  # known where a message may have to give it
    line: int = 0

    @property
    def where(self) -> str:
        return self.position.where(self.line) if self.position else "The input"


Spellings = dict[Spelling, Example]


@dataclasses.dataclass
class Fractions:
    """Looks among a column's cells for one number in two spellings, such as 3.1 and 3.10."""

    cells: set[str] | None = dataclasses.field(default_factory=set)  # None once it has given up
    twins: tuple[str, str] | None = None

    def add(self, cells: Collection[str]) -> None:
        if self.cells is None or self.cells.issuperset(cells):
            return
        self.cells.update(cells)
        for padded in sorted(cell for cell in self.cells if cell.endswith("0")):
            short = padded
            while short.endswith("0") and ("." in short or "," in short):
                short = short[:-1]
                if short in self.cells and short[-1].isdigit():
                    self.twins = self.twins or (short, padded)
        if self.twins or len(self.cells) > MOST_FRACTIONS:
            self.cells = None

    def extend(self, other: "Fractions") -> None:
        self.twins = self.twins or other.twins
        self.add(other.cells or ())


@dataclasses.dataclass(eq=False)
class Scan:
    """What a piece of a file holds, or a whole file, or several small ones that are alike."""

    layout: CsvLayout
    starts: list[int] = dataclasses.field(default_factory=list)  # of a record in each block
    end: int = 0
    files: int = 1
    columns: dict[str, Spellings] = dataclasses.field(default_factory=dict)
    fractions: dict[str, Fractions] = dataclasses.field(default_factory=dict)
    # Lines that are left out: for each kind, the first and how many there are.
    asides: dict[str, tuple[Example, int]] = dataclasses.field(default_factory=dict)
    total: Example | None = None  # a last row that may be one of totals
    sums: Sums = dataclasses.field(default_factory=dict)  # kept only to check that row
    rows: int = 0  # likewise
    stray_quote: Example | None = None
    refutes_escapes: bool = False  # a backslash ends a quoted field
    record_per_line: bool = True  # every quote is sound, and no quoted field holds an LF
    # These count only if the piece began at a record.
    error: InputError | None = None
    revised: CsvLayout | None = None  # the scan stopped, since this layout fits better

    def anchor(self, offset: int) -> int:
        """Where a record is known to begin, at or not far before `offset`."""
        position = bisect.bisect(self.starts, offset)
        return self.starts[position - 1] if position else self.layout.body

    def note_asides(self, kind: str, first: Example, count: int) -> None:
        first, earlier = self.asides.get(kind, (first, 0))
        self.asides[kind] = first, earlier + count

    def add_sums(self, sums: Sums, rows: int) -> None:
        self.rows += rows
        for key, amount in sums.items():
            self.sums[key] = self.sums.get(key, 0) + amount

    def extend(self, later: "Scan") -> None:
        self.starts += later.starts
        self.end = later.end
        self.total = later.total if later.starts else self.total
        self.stray_quote = self.stray_quote or later.stray_quote
        self.refutes_escapes |= later.refutes_escapes
        self.record_per_line &= later.record_per_line
        self.add_sums(later.sums, later.rows)
        for name, spellings in later.columns.items():
            self.columns[name] = spellings | self.columns.get(name, {})
        for name, fractions in later.fractions.items():
            self.fractions.setdefault(name, Fractions()).extend(fractions)
        for kind, (first, count) in later.asides.items():
            self.note_asides(kind, first, count)
