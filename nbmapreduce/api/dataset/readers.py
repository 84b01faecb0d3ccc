"""The sources that read files and tables. Each loads its format only when it is called."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.api.dataset.hints import Row, StorageOptions
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.sizes import parse_size
from nbmapreduce.formats.files.paths import PathName, Paths

if TYPE_CHECKING:
    from nbmapreduce.formats.files.splits import Format

PathNames: TypeAlias = PathName | Iterable[PathName]


def read_text(
    paths: PathNames,
    encoding: str = "utf-8",
    *,
    split_size: int | str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset[str]:
    """The lines of text files, without their LF or CRLF.

    `paths` is a file, folder, glob or URL, or a list of them. Files are read in sorted order, and
    decompressed if they end in .gz, .bz2, .xz or .zst. `split_size` is the bytes per task, and
    `storage_options` goes to fsspec.
    """
    from nbmapreduce.formats.files.streams import encoding_name
    from nbmapreduce.formats.read.text import Text

    text = Text(encoding_name(encoding))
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
    return _read("read_files", paths, storage_options, files, split_size)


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
    from nbmapreduce.formats.tables.convert import TableSource

    if partitions is not None and (type(partitions) is not int or partitions < 1):
        raise UsageError(f"partitions is a positive whole number, not {partitions!r}.")
    return Dataset._from_source(TableSource.of(table, partitions))


_READERS: dict[str, Callable[[Any], Dataset]] = {
    ".csv": read_csv,
    ".tsv": read_csv,
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".parquet": read_parquet,
    ".pq": read_parquet,
}


def reader_for(path: PathName) -> Dataset:
    """The records of a file, folder or glob, by its files' suffix. The default is text."""
    files = Paths.declare(path).files()
    readers = {_READERS.get(file.format_suffix, read_text) for file in files}
    if len(readers) > 1:
        suffixes = ", ".join(sorted({file.format_suffix or "none" for file in files}))
        raise UsageError(
            f"{Paths.declare(path)} has files of several formats ({suffixes}). "
            "Choose one with a glob, or call a reader such as mr.read_text."
        )
    return next(iter(readers))(path)


def _read(
    name: str,
    paths: PathNames,
    storage_options: StorageOptions,
    file_format: "Format",
    split_size: int | str | None,
    keyed_by_path: bool = False,
) -> Dataset:
    from nbmapreduce.formats.files.splits import FileSource

    size = None if split_size is None else parse_size(split_size, "split_size")
    declared = Paths.declare(paths, storage_options)
    return Dataset._from_source(FileSource(name, declared, file_format, size, keyed_by_path))
