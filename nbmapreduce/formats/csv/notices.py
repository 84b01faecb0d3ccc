"""Telling the user what was decided for them, and how to decide otherwise."""

from collections.abc import Iterator, Mapping, Sequence

from nbmapreduce.core.brief import brief
from nbmapreduce.formats.csv.columns import ColumnType
from nbmapreduce.formats.csv.findings import Fractions, Scan, Spellings
from nbmapreduce.formats.csv.layout import CsvLayout
from nbmapreduce.formats.csv.options import AUTO, CsvOptions
from nbmapreduce.formats.csv.titles import is_label

_ASIDES = {
    "comment": ("comment", "comment=None"),
    "header": ("repeated header", "keep_rows=True"),
    "total": ("total", "keep_rows=True"),
}


def file_notices(
    scans: Sequence[tuple[str, Scan]], columns: Mapping[str, Spellings], options: CsvOptions
) -> list[str]:
    """One for each kind of decision. `scans` come with their paths."""
    first_paths = {scan: path for path, scan in reversed(scans)}
    found: dict[str, tuple[str, int]] = {}
    for scan in dict.fromkeys(scan for _, scan in scans):
        about_header = _about_header(first_paths[scan], scan.layout, columns, options)
        for kind, text in (*about_header, *_about_rows(scan, options)):
            first, files = found.get(kind, (text, 0))
            found[kind] = first, files + scan.files
    return [
        text + f" The same goes for {files - 1} more of the files." * (files > 1)
        for text, files in found.values()
    ]


def _lines(count: int, kind: str) -> str:
    return f"{count} {kind} line{'s' * (count > 1)}"


def _about_header(
    path: str, layout: CsvLayout, columns: Mapping[str, Spellings], options: CsvOptions
) -> Iterator[tuple[str, str]]:
    names = list(layout.names)
    guessed = layout.comments if options.comment == AUTO else ()
    for kind, lines in (("title", layout.titles), ("comment", guessed)):
        if lines:
            yield (
                f"{kind} above",
                (
                    f"{path}: skipped {_lines(len(lines), kind)} above the header, from "
                    f"{brief(lines[0])}. The columns are {brief(names)}. "
                    "To choose the header yourself, pass skip_rows=."
                ),
            )
    if layout.other_reading:
        delimiter, count = layout.other_reading
        yield (
            "unsplit",
            (
                f"{path} is read as the one column {brief(names[0])}. If that is a title "
                f"above a table, pass delimiter={delimiter!r} and skip_rows={count}."
            ),
        )
    if layout.row_names:
        yield (
            "row names",
            (
                f"{path} has one name fewer than it has columns, as R writes, so the first column "
                f"is {names[0]!r}. To name them all, pass a list as header=, with skip_rows=."
            ),
        )
    if options.header is True and not all(map(is_label, names)):
        yield (
            "numeric",
            (
                f"{path} has numbers in its header, {brief(names)}. "
                "If that is a row of data, pass header=False or a list of names."
            ),
        )
    if layout.renamed:
        yield "renamed", f"{path} repeats a column's name, so it has {brief(list(layout.renamed))}."
    if absent := columns.keys() - set(names):
        yield "lacking", f"{path} lacks the columns {brief(sorted(absent))}, which are None there."


def _about_rows(scan: Scan, options: CsvOptions) -> Iterator[tuple[str, str]]:
    for kind, (first, count) in scan.asides.items():
        what, option = _ASIDES[kind]
        yield (
            kind,
            (
                f"{first.where}: left out {_lines(count, what)}, from {brief(first.cell)}. "
                f"If such lines are data, pass {option}."
            ),
        )
    if total := scan.total:
        yield (
            "no total",
            (
                f"{total.where}: {brief(total.cell)} is read as data, since it is not the sum of "
                "several rows above it. If it is a summary, leave it out with filter."
            ),
        )
    if (stray := scan.stray_quote) and scan.layout.dialect.stray_quotes:
        yield (
            "stray",
            (
                f"{stray.where}: a quote in {brief(stray.cell)} is read as text, like any "
                "that does not enclose one cell. If it begins a cell, pass quotechar='\"'."
            ),
        )
    elif stray and options.quotechar == AUTO:
        yield (
            "merged",
            (
                f"{stray.where}: a quote in {brief(stray.cell)} begins a cell whose lines look "
                "like rows. If quotes in this file are ordinary characters, pass quotechar=None."
            ),
        )


def twin_notices(scans: Sequence[Scan], types: Mapping[str, ColumnType]) -> list[str]:
    columns: dict[str, Fractions] = {}
    for scan in scans:
        for name, fractions in scan.fractions.items():
            columns.setdefault(name, Fractions()).extend(fractions)
    return [
        f"{twins[0]} and {twins[1]} in the column {name!r} are read as the same number. "
        f"If they differ, as versions do, pass types={{{name!r}: str}}."
        for name, fractions in columns.items()
        if (twins := fractions.twins) and name in types and types[name].kind is float
    ]
