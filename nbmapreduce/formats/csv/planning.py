"""From CSV files to the pieces that tasks read, with one set of columns for them all."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.csv.columns import decide_types
from nbmapreduce.formats.csv.conversion import convert
from nbmapreduce.formats.csv.layout import CsvLayout, is_label
from nbmapreduce.formats.csv.options import CsvOptions
from nbmapreduce.formats.csv.reader import CsvDetail, CsvReader
from nbmapreduce.formats.csv.scan import Example, Spellings, scan_files, spellings_of
from nbmapreduce.formats.files.hive import (
    FolderColumns,
    FolderValues,
    folder_columns,
    inferred_values,
)
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.splits import Cutter, Piece, Reader
from nbmapreduce.formats.files.streams import is_seekable
from nbmapreduce.formats.tables.arrays import texts
from nbmapreduce.formats.tables.convert import python_values
from nbmapreduce.records.ports import JobServices


@dataclasses.dataclass(frozen=True)
class Csv:
    options: CsvOptions

    def plan(
        self, files: Sequence[InputFile], cutter: Cutter, driver: JobServices
    ) -> tuple[Reader, list[Piece]]:
        options = self.options
        scans = dict(
            zip((f.location for f in files), scan_files(files, options, driver), strict=True)
        )
        layouts = {f.path: scan.layout for f in files if (scan := scans[f.location]).layout.names}
        columns: dict[str, Spellings] = {}
        for scan in scans.values():
            for name, spellings in scan.columns.items():
                # A column with no name and no values is left by a delimiter at the ends of lines.
                if spellings or name not in scan.layout.unnamed:
                    columns[name] = spellings | columns.get(name, {})
        extras = folder_columns(files, functools.partial(self._folder_values, driver))
        self._check_names(columns, extras[files[0].location])
        delimiters = {layout.dialect.delimiter for layout in layouts.values()}
        reader = CsvReader(options, decide_types(columns, options, delimiters, driver.notice))
        for notice in _notices(layouts, columns, options.header is True):
            driver.notice(notice)
        shared: dict[
            CsvLayout, CsvLayout
        ] = {}  # so that pickle writes a layout once for a whole split
        pieces = []
        for piece in cutter.cut(files, lambda file: is_seekable(file, options.encoding)):
            scan = scans[piece.file.location]
            layout = shared.setdefault(scan.layout, scan.layout)
            detail = CsvDetail(layout, scan.anchor(piece.start), extras[piece.file.location])
            pieces.append(piece._replace(detail=detail))
        return reader, pieces

    def _folder_values(self, driver: JobServices, name: str, cells: list[str]) -> FolderValues:
        """`types=` holds for a folder's column as it does for a file's."""
        kind = self.options.declared(name)
        if kind is str:
            return str, cells
        if kind is None or isinstance(self.options.types, type):
            return inferred_values(name, cells)
        found = spellings_of(texts(cells), kind, self.options)
        seen = {spelling: Example(cell) for spelling, cell in found}
        column = decide_types({name: seen}, self.options, {","}, driver.notice)[name]
        values, misfits = convert(texts(cells), column, self.options)
        if misfits:
            raise InputError(
                f"The folder {name}={cells[misfits[0]]} cannot be read as {kind.__name__}. "
                "Rename it, or change types= or missing=."
            )
        return kind, python_values(values)

    def _check_names(self, columns: Mapping[str, Spellings], extras: FolderColumns) -> None:
        types = self.options.types
        for name, _ in () if isinstance(types, type) or not columns else types:
            if name not in columns and name not in extras:
                raise InputError(f"types= names {name!r}, but the columns are {list(columns)}.")


def _notices(
    layouts: Mapping[str, CsvLayout], columns: Mapping[str, Spellings], has_header: bool
) -> list[str]:
    """What was decided for the user, once for each kind of decision."""
    titled, unsplit, numeric, renamed, lacking = [], [], [], [], []
    for path, layout in layouts.items():
        if count := len(layout.titles):
            titled.append(
                f"{path}: skipped {count} title line{'s' * (count > 1)} above the header, from "
                f"{brief(layout.titles[0])}. The columns are {brief(list(layout.names))}. "
                "To choose the header yourself, pass skip_rows=."
            )
        if layout.other_reading:
            delimiter, lines = layout.other_reading
            unsplit.append(
                f"{path} is read as the one column {brief(layout.names[0])}. If that is a title "
                f"above a table, pass delimiter={delimiter!r} and skip_rows={lines}."
            )
        if has_header and not all(map(is_label, layout.names)):
            numeric.append(
                f"{path} has numbers in its header, {brief(list(layout.names))}. "
                "If that is a row of data, pass header=False or a list of names."
            )
        if layout.renamed:
            renamed.append(
                f"{path} repeats a column's name, so it has {brief(list(layout.renamed))}."
            )
        if absent := columns.keys() - set(layout.names):
            lacking.append(
                f"{path} lacks the columns {brief(sorted(absent))}, which are None there."
            )
    return [
        alike[0] + f" The same goes for {len(alike) - 1} more of the files." * (len(alike) > 1)
        for alike in (titled, unsplit, numeric, renamed, lacking)
        if alike
    ]
