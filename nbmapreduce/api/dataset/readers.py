"""The sources that read files and tables. Each loads its format only when it is called."""

import dataclasses
import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from nbmapreduce.api.dataset.dataset import Dataset, from_items
from nbmapreduce.api.dataset.hints import Row, StorageOptions
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.sizes import parse_size
from nbmapreduce.formats.files.paths import PathName, Paths

if TYPE_CHECKING:
    from nbmapreduce.formats.files.splits import Format
    from nbmapreduce.plan import nodes

PathNames: TypeAlias = PathName | Iterable[PathName]


def read_text(
    paths: PathNames,
    encoding: str = "utf-8",
    *,
    record_start: str | re.Pattern[str] | None = None,
    split_size: int | str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset[str]:
    """The lines of text files, without their line ends.

    `paths` is a file, folder, glob or URL, or a list of them. Files are read in sorted order, and
    decompressed by their suffix. A zip or tar archive is read as a folder. `split_size` is the
    bytes per task, and `storage_options` goes to fsspec.

    With `record_start`, a regular expression, a record runs from a line whose start it matches up
    to the next such line.
    """
    from nbmapreduce.formats.files.streams import encoding_name
    from nbmapreduce.formats.read.text import Text

    text = Text(encoding_name(encoding))
    if record_start is not None:
        from nbmapreduce.formats.read.multiline import MultilineText

        try:
            pattern = re.compile(record_start)
            pattern.match("")
        except (re.error, TypeError) as error:
            raise UsageError(
                f"record_start is a regular expression for text, not {record_start!r}: {error}."
            ) from None
        text = MultilineText(text.encoding, pattern)
    return _read("read_text", paths, storage_options, text, split_size, keyed_by_path=True)


def read_files(
    paths: PathNames,
    encoding: str = "utf-8",
    binary: bool = False,
    *,
    split_size: int | str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset[tuple[str, Any]]:
    """`(path, contents)` for each file: its text, or with `binary` its bytes as they are stored."""
    from nbmapreduce.formats.files.streams import encoding_name
    from nbmapreduce.formats.read.text import WholeFiles

    files = WholeFiles(None if binary else encoding_name(encoding))
    return _read(
        "read_files", paths, storage_options, files, split_size, only_named_archives=binary
    )


def read_csv(
    paths: PathNames,
    types: type | Mapping[str, type] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | Sequence[str] = True,
    skip_rows: int | None = None,
    encoding: str = "utf-8",
    *,
    quotechar: str | None = "auto",
    escapechar: str | None = "auto",
    comment: str | None = "auto",
    keep_rows: bool = False,
    missing: Iterable[str] | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    split_size: int | str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset[Row]:
    """A dict per row. A column has one type, which is a number only where nothing is lost.

    types: `str` keeps every column as text, and `{"zip": str}` one. The types are str, int, float,
        bool, Decimal, date and datetime.
    delimiter: by default whichever of comma, semicolon, tab, bar and "::" each file uses.
    decimal: "." or ",", for numbers such as 1,234 that could be read both ways.
    header: False, or a list of column names, for files that have no header.
    skip_rows: the number of lines above the header. By default title lines are found and reported.
    quotechar: None if quotes are ordinary characters. By default it is ", and stray ones in a
        tab-separated file are text.
    escapechar: what protects a quote or a delimiter, or None. Spark's backslashes are detected.
    comment: what begins a line to leave out, or None. By default "#" does, unless it is a row.
    keep_rows: True keeps rows that repeat the header, and a last row that totals the others.
    missing: the cells, besides an empty one, that are None in a column that is not text.
    dayfirst: whether 01/02/2024 is in February.
    date_format: a `strptime` format for the columns that `types` makes dates or datetimes.
    """
    from nbmapreduce.formats.csv.options import CsvOptions
    from nbmapreduce.formats.csv.planning import Csv

    options = CsvOptions.checked(
        types=types,
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        skip_rows=skip_rows,
        encoding=encoding,
        quotechar=quotechar,
        escapechar=escapechar,
        comment=comment,
        keep_rows=keep_rows,
        missing=missing,
        dayfirst=dayfirst,
        date_format=date_format,
    )
    return _read("read_csv", paths, storage_options, Csv(options), split_size)


def read_jsonl(
    paths: PathNames,
    encoding: str = "utf-8",
    *,
    split_size: int | str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """What `json.loads` gives for each line that is not blank."""
    from nbmapreduce.formats.files.streams import encoding_name
    from nbmapreduce.formats.read.jsonl import JsonLines

    return _read(
        "read_jsonl", paths, storage_options, JsonLines(encoding_name(encoding)), split_size
    )


def read_json(
    paths: PathNames,
    items: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
    *,
    split_size: int | str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The items of a JSON array, or each of a file's documents, streamed.

    `items="data.rows"` names an array inside each document. Keys with dots go in a list.
    With `items=[]`, each document is itself the array.
    """
    from nbmapreduce.formats.files.streams import encoding_name
    from nbmapreduce.formats.read.json_documents import JsonDocuments

    keys = items.split(".") if isinstance(items, str) else () if items is None else items
    if not isinstance(keys, list | tuple) or not all(isinstance(key, str) for key in keys):
        raise UsageError(f'items names an array by its keys, as in "data.rows", not {items!r}.')
    documents = JsonDocuments(encoding_name(encoding), None if items is None else tuple(keys))
    return _read("read_json", paths, storage_options, documents, split_size)


def read_xml(
    paths: PathNames,
    tag: str | None = None,
    *,
    split_size: int | str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """An ElementTree element for each `tag`, or by default each child of the root, streamed.

    A plain name matches in any namespace, and "{uri}name" in one.
    """
    from nbmapreduce.formats.read.xml_elements import XmlElements

    if tag is not None and not (isinstance(tag, str) and tag):
        raise UsageError(f'tag is the name of an element, such as "page", not {tag!r}.')
    return _read("read_xml", paths, storage_options, XmlElements(tag), split_size)


def read_excel(
    paths: PathNames,
    sheet: int | str | None = None,
    skip_rows: int | None = None,
    *,
    keep_rows: bool = False,
    split_size: int | str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset[Row]:
    """A dict per row of one sheet, given by its position or name, of .xlsx workbooks.

    sheet: by default the first, and any others are pointed out.
    skip_rows: the number of rows above the header. By default titles are found and reported.
    keep_rows: True keeps rows that repeat the header, and a last row that totals the others.
    """
    from nbmapreduce.formats.workbooks.reader import Excel, check_installed

    if sheet is not None and type(sheet) not in (int, str):
        raise UsageError(f"sheet is one sheet's position or name, not {sheet!r}.")
    if skip_rows is not None and (type(skip_rows) is not int or skip_rows < 0):
        raise UsageError(f"skip_rows is a whole number from 0 up, not {skip_rows!r}.")
    check_installed()
    workbooks = Excel(sheet, skip_rows, bool(keep_rows))
    return _read("read_excel", paths, storage_options, workbooks, split_size)


def read_parquet(
    paths: PathNames,
    columns: Iterable[str] | None = None,
    *,
    split_size: int | str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset[Row]:
    """A dict per row, with all of the columns or those named. `key=value` folders are columns."""
    from nbmapreduce.formats.read.parquet import Parquet

    names = None
    if columns is not None:
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            raise UsageError(f"columns is a list of names, such as [{columns!r}].")
        names = tuple(dict.fromkeys(columns))
    return _read("read_parquet", paths, storage_options, Parquet(names), split_size)


def from_arrow(table: Any, partitions: int | None = None) -> Dataset[Row]:
    """A dict per row of a table from pyarrow, pandas, Polars or DuckDB, as it is now."""
    from nbmapreduce.formats.tables.convert import TableSource, read_table
    from nbmapreduce.formats.tables.frames import from_frame

    if partitions is not None and (type(partitions) is not int or partitions < 1):
        raise UsageError(f"partitions is a positive whole number, not {partitions!r}.")
    pandas = sys.modules.get("pandas")
    data = (from_frame if pandas and isinstance(table, pandas.DataFrame) else read_table)(table)
    if isinstance(data, list):
        return from_items(data, partitions)
    return Dataset._from_source(TableSource.of(data, type(table).__name__, partitions))


_READERS: dict[str, Callable[..., Dataset]] = {
    ".csv": read_csv,
    ".tsv": read_csv,
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".json": read_json,
    ".xml": read_xml,
    ".xlsx": read_excel,
    ".xlsm": read_excel,
    ".parquet": read_parquet,
    ".pq": read_parquet,
}


@dataclasses.dataclass(frozen=True)
class FileInput:
    """Files, folders, archives or globs, and the reader that their files' suffix calls for."""

    paths: Sequence[PathName]
    read: Callable[..., Dataset]

    @classmethod
    def of(cls, path: PathName) -> "FileInput":
        return cls([path], _reader_by_suffix(path))


def reader_for(path: PathName, encoding: str | None = None) -> Dataset:
    """The records of a path, by its files' suffix. The default is text."""
    return union_of([FileInput.of(path)], encoding)


def read_paths(paths: Iterable[PathName], encoding: str | None = None) -> Dataset:
    """`reader_for` each path. CSV files in a row, as a shell passes `*.csv`, are one table."""
    inputs = []
    for read, alike in itertools.groupby(paths, _reader_by_suffix):
        named = list(alike)
        groups = [named] if read is read_csv else [[path] for path in named]
        inputs += [FileInput(group, read) for group in groups]
    return union_of(inputs, encoding)


def union_of(inputs: Sequence[FileInput | Dataset], encoding: str | None) -> Dataset:
    """One after the other. Each CSV input keeps its own columns, but a name has one type in all.

    `encoding` is for the formats that do not record their own.
    """
    tables = [each for each in inputs if isinstance(each, FileInput) and each.read is read_csv]

    def read(each: FileInput | Dataset) -> Dataset:
        if not isinstance(each, FileInput):
            return each
        has_own = encoding is None or each.read in (read_xml, read_excel, read_parquet)
        dataset = each.read(each.paths) if has_own else each.read(each.paths, encoding=encoding)
        if each.read is not read_csv or len(tables) == 1:
            return dataset
        peers = tuple(Paths.declare(other.paths) for other in tables if other is not each)
        source: Any = cast("nodes.Read", dataset._node).source
        together = dataclasses.replace(source.format, peers=peers)
        return Dataset._from_source(dataclasses.replace(source, format=together))

    return functools.reduce(lambda left, right: left.union(right), map(read, inputs))


def _reader_by_suffix(path: PathName) -> Callable[..., Dataset]:
    from nbmapreduce.formats.files.archives import input_files

    files = input_files(Paths.declare(path))
    readers = {_READERS.get(file.format_suffix, read_text) for file in files}
    if len(readers) > 1:
        suffixes = ", ".join(sorted({file.format_suffix or "none" for file in files}))
        raise UsageError(
            f"{Paths.declare(path)} has files of several formats ({suffixes}). "
            "Choose one with a glob, or call a reader such as mr.read_text."
        )
    return readers.pop()


def _read(
    name: str,
    paths: PathNames,
    storage_options: StorageOptions,
    file_format: "Format",
    split_size: int | str | None,
    keyed_by_path: bool = False,
    only_named_archives: bool = False,
) -> Dataset:
    from nbmapreduce.formats.files.splits import FileSource

    size = None if split_size is None else parse_size(split_size, "split_size")
    declared = Paths.declare(paths, storage_options)
    return Dataset._from_source(
        FileSource(name, declared, file_format, size, keyed_by_path, only_named_archives)
    )
