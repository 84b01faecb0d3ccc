"""A record as one short line, at a cost that does not grow with the record."""

import reprlib
from itertools import islice
from typing import Any

from nbmapreduce.core.redaction import without_secrets

WIDTH = 200
LONGEST_URL = 4096
ON_DISK = "values on disk>"  # ends what is shown of a spilled group
PREVIEW_RECORDS = 10  # what a cache keeps for its dataset's `repr` to show


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 4
        self.maxstring = self.maxother = 120
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = self.maxdict = 8

    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        # The base class sorts the keys, which would misreport a row's column order.
        if level <= 0 and x:
            return "{...}"
        pieces = [
            f"{self.repr1(key, level - 1)}: {self.repr1(value, level - 1)}"
            for key, value in islice(x.items(), self.maxdict)
        ]
        return "{" + ", ".join(pieces + ["..."] * (len(x) > self.maxdict)) + "}"

    def repr_SpilledValues(self, x: Any, level: int) -> str:  # whose own repr reads them all
        return f"<{len(x):,} {ON_DISK}"

    def repr_str(self, x: str, level: int) -> str:
        # The path of a file that was read from a signed URL is a record like any other.
        head = x[:LONGEST_URL]
        shown = without_secrets(head)
        return super().repr_str(x if shown == head else f"{shown}...", level)

    def repr_bytes(self, x: bytes, level: int) -> str:
        return repr(x[: self.maxstring]) + "..." * (len(x) > self.maxstring)


_brief = _Brief()


def brief(record: object) -> str:
    try:
        text = _brief.repr(record)
    except ValueError:  # an int with more digits than Python agrees to print
        text = f"<a very large {type(record).__name__}>"
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= WIDTH else text[: WIDTH - 3] + "..."
