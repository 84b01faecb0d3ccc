"""From CSV files to the pieces that tasks read, with one set of columns for them all."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.csv.columns import decide_types
from nbmapreduce.formats.csv.conversion import convert
from nbmapreduce.formats.csv.findings import Example, Scan, Spellings
from nbmapreduce.formats.csv.layout import CsvLayout
from nbmapreduce.formats.csv.notices import file_notices, twin_notices
from nbmapreduce.formats.csv.options import CsvOptions
from nbmapreduce.formats.csv.reader import CsvDetail, CsvReader
from nbmapreduce.formats.csv.scan import scan_files
from nbmapreduce.formats.csv.survey import spellings_of
from nbmapreduce.formats.csv.titles import is_label
from nbmapreduce.formats.files.archives import input_files
from nbmapreduce.formats.files.hive import (
    FolderColumns,
    FolderValues,
    folder_columns,
    inferred_values,
)
from nbmapreduce.formats.files.paths import InputFile, Paths
from nbmapreduce.formats.files.splits import SMALL_FILE, Cutter, Piece, Reader
from nbmapreduce.formats.files.streams import is_seekable
from nbmapreduce.formats.tables.arrays import texts
from nbmapreduce.formats.tables.convert import python_values
from nbmapreduce.records.ports import JobServices


@dataclasses.dataclass(frozen=True)
class Csv:
    options: CsvOptions
    peers: tuple[Paths, ...] = ()  # a job's other inputs, whose cells also decide a column's type

    def plan(
        self, files: Sequence[InputFile], cutter: Cutter, driver: JobServices
    ) -> tuple[Reader, list[Piece]]:
        options = self.options
        scans = dict(
            zip((f.location for f in files), scan_files(files, options, driver), strict=True)
        )
        tables = [(f.path, scan) for f in files if (scan := scans[f.location]).layout.names]
        if options.header is True:
            _refuse_rows_as_headers(tables)
        distinct = list(dict.fromkeys(scans.values()))  # small files that are alike share a scan
        columns: dict[str, Spellings] = {}
        for scan in distinct:
            for name, spellings in scan.columns.items():
                # A column with no name and no values is left by a delimiter at the ends of lines.
                if spellings or name not in scan.layout.unnamed:
                    columns[name] = spellings | columns.get(name, {})
        extras = folder_columns(files, functools.partial(self._folder_values, driver))
        self._check_names(columns, extras[files[0].location])
        delimiters = {scan.layout.dialect.delimiter for _, scan in tables}
        seen = dict(columns)
        for paths in self.peers:
            for scan in dict.fromkeys(scan_files(input_files(paths), options, driver)):
                for name in columns.keys() & scan.columns.keys():
                    seen[name] = scan.columns[name] | seen[name]
                    delimiters.add(scan.layout.dialect.delimiter)
        reader = CsvReader(options, decide_types(seen, options, delimiters, driver.notice))
        for notice in file_notices(tables, columns, options) + twin_notices(distinct, reader.types):
            driver.notice(notice)
        layouts = _layouts(distinct)
        pieces = []
        for piece in cutter.cut(files, lambda file: is_seekable(file, options.encoding)):
            scan = scans[piece.file.location]
            anchor, folders = scan.anchor(piece.start), extras[piece.file.location]
            layout = layouts[scan]
            # A small file may share its scan, and its detail must not depend on its neighbours.
            is_own = piece.file.size >= SMALL_FILE and not scan.revised and layout == scan.layout
            by_line = is_own and scan.record_per_line
            detail = CsvDetail(layout, anchor, folders, bool(scan.asides), by_line)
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


def _layouts(scans: Sequence[Scan]) -> dict[Scan, CsvLayout]:
    """Each scan's layout. Equal ones are one object, which pickle writes once for a whole split."""
    # One of Spark's parts may show the escapes that another needs, in which there is only `\\`.
    escaped = {s.layout.names: s.layout.dialect for s in scans if s.layout.dialect.escape}
    shared: dict[CsvLayout, CsvLayout] = {}
    layouts = {}
    for scan in scans:
        layout = scan.layout
        dialect = escaped.get(layout.names)
        if dialect == layout.dialect.escaped and not scan.refutes_escapes:
            layout = dataclasses.replace(layout, dialect=layout.dialect.escaped)
        layouts[scan] = shared.setdefault(layout, layout)
    return layouts


def _refuse_rows_as_headers(tables: Sequence[tuple[str, Scan]]) -> None:
    """Parts without a header, as Spark writes, would each lose a row and have other columns."""
    seen: dict[int, tuple[str, Sequence[str]]] = {}  # by width, the first header that has numbers
    for scan, path in {scan: path for path, scan in tables}.items():
        if not all(map(is_label, names := scan.layout.names)):
            other_path, other = seen.setdefault(len(names), (path, names))
            if other[0] != names[0]:
                raise InputError(
                    f"{other_path} begins with {brief(list(other))} and {path} with "
                    f"{brief(list(names))}, so they seem to have no header, which is Spark's "
                    "default. Pass header=False or a list of names. If those are headers, read "
                    "each file alone and join the datasets with union."
                )
