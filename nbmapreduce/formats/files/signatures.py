"""Naming a file that is not text by its first bytes, so that no reader makes lines of it."""

import re
from collections.abc import Iterable

from nbmapreduce.core.errors import InputError

HEAD = 1024  # bytes that are looked at
_EXPORT = "Export it as CSV or Parquet, or get its bytes with read_files(binary=True)."
_BYTES = "Leave it out with a glob, or get its bytes with read_files(binary=True)."
_UNPACK = "Unpack it first."


def _rename(suffix: str) -> str:
    return f"Rename it to end in {suffix}; if it does, it is packed twice, so unpack it once."


# How a file begins, what it then is, and what to do with it. The first match counts.
SIGNATURES = (
    (rb"PAR1\x15", "a Parquet file", "Use read_parquet."),
    (
        rb"PK\x03\x04.{26}(\[Content_Types\]\.xml|_rels/|docProps/|xl/)",
        "a workbook or another Office file",
        "For a workbook, use read_excel.",
    ),
    (
        rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}mimetypeapplication/vnd\.oasis",
        "a workbook or document that is .xls, OpenDocument or has a password",
        "Save it as .xlsx with no password, and use read_excel.",
    ),
    (rb"PK\x03\x04|PK\x05\x06", "a zip archive", _rename(".zip")),
    (rb".{257}ustar[\x00 ]", "a tar archive", _rename(".tar (or .tar.gz, if compressed)")),
    (rb"\x1f\x8b\x08", "gzip data", _rename(".gz")),
    (rb"BZh[1-9]1AY&SY", "bzip2 data", _rename(".bz2")),
    (rb"\xfd7zXZ\x00", "xz data", _rename(".xz")),
    (rb"\x28\xb5\x2f\xfd", "zstd data", _rename(".zst")),
    (rb"\x04\x22\x4d\x18", "LZ4 data", _rename(".lz4")),
    (rb"\xff\x06\x00\x00sNaPpY", "framed Snappy data", _UNPACK),
    (rb"\x89LZO\x00", "LZO data", _UNPACK),
    (rb"\x1f\x9d", "Unix compress (.Z) data", _UNPACK),
    (rb"7z\xbc\xaf", "a 7-Zip archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb"SEQ[\x04-\x06]", "a Hadoop SequenceFile", _EXPORT),
    (rb"ORC.{0,2}[\x00-\x08\x11]", "an ORC file", _EXPORT),
    (rb"Obj\x01", "an Avro file", _EXPORT),
    (rb"ARROW1\x00", "an Arrow (Feather) file", _EXPORT),
    (rb"SQLite format 3\x00", "a SQLite database", _EXPORT),
    (rb"\x89HDF\r\n", "an HDF5 file", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", _EXPORT),
    (rb"\x80[\x04\x05]\x95", "a pickle", _EXPORT),
    (rb"%PDF-\d\.\d[\r\n]", "a PDF document", _BYTES),
    (rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a.{0,12}\x00", "an image", _BYTES),
)
_ANY = re.compile(b"|".join(signature for signature, _, _ in SIGNATURES), re.DOTALL)
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f]")


def any_binary(heads: Iterable[bytes]) -> bool:
    return any(map(_ANY.match, heads))


def refuse_binary(head: bytes, path: str, expected: str = "text") -> None:
    """Raises if the start of the file is that of a known binary format."""
    if _ANY.match(head):
        what, remedy = next(row[1:] for row in SIGNATURES if re.match(row[0], head, re.DOTALL))
        raise InputError(f"{path} is {what}, not {expected}. {remedy}")


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32 with no BOM, which would pass for UTF-8 with NULs between the letters."""
    if head.find(0, 0, HEAD) < 0:
        return None
    head, found = head[:HEAD], {}
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        text = head.decode(encoding, "replace")
        if _CONTROL.search(text) or "\ufffd" in text[:-1]:
            continue
        plain = sum(map(str.isascii, text))
        has_lines = 2 * text.count("\n") > head.count(b"\n")
        if has_lines or 2 * plain > len(text):
            found[encoding] = plain
    return max(found, key=found.__getitem__, default=None)
