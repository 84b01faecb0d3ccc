"""Hadoop's key-field options, such as `-k1,1 -k2,2nr`, for partitioning and sorting."""

import dataclasses
import re
from decimal import Decimal

from nbmapreduce.core.errors import UsageError
from nbmapreduce.records.hashing import stable_hash

_POSITION = r"([1-9]\d*)(?:\.(\d+))?([nr]*)"  # field, character, flags
# Groups 1 to 3 are the first position, 4 to 6 the last, and 7 is flags that stand alone.
_OPTION = re.compile(rf"\s*(?:-k\s*{_POSITION}(?:,{_POSITION})?|-([nr]+))(?=\s|$)")
_NUMBER = re.compile(rb"-?(?:\d+(\.\d*)?|(\.\d+))")
_INVERTED = bytes(range(255, -1, -1))


@dataclasses.dataclass(frozen=True)
class _Range:
    """Fields and characters count from 1. A `last` of 0 is the end of the key or field."""

    first_field: int = 1
    first_character: int = 1
    last_field: int = 0
    last_character: int = 0
    flags: str = ""

    def of(self, fields: list[bytes], separator: bytes) -> bytes:
        chosen = fields[self.first_field - 1 : self.last_field or None]
        if self.last_character and chosen and self.last_field <= len(fields):
            chosen[-1] = chosen[-1][: self.last_character]
        return separator.join(chosen)[self.first_character - 1 :]


@dataclasses.dataclass(frozen=True)
class KeyFields:
    ranges: tuple[_Range, ...]
    separator: bytes

    @classmethod
    def parse(cls, options: str, separator: bytes) -> "KeyFields":
        ranges, common_flags, position = [], "", 0
        while options[position:].strip():
            match = _OPTION.match(options, position)
            if match is None or match[2] == "0":
                raise UsageError(
                    f"Cannot read the key-field options {options!r}. They look like `-k1,1 -k2,2nr`"
                    ": fields count from 1, n compares numbers and r reverses."
                )
            position = match.end()
            common_flags += match[7] or ""
            if match[1]:
                numbers = int(match[1]), int(match[2] or 1), int(match[4] or 0), int(match[5] or 0)
                ranges.append(_Range(*numbers, flags=match[3] + (match[6] or "")))
        flagged = (
            dataclasses.replace(each, flags=each.flags or common_flags)
            for each in ranges or [_Range()]
        )
        return cls(tuple(flagged), separator)

    def partition(self, key: bytes, partitions: int) -> int:
        fields = key.split(self.separator)
        chosen = tuple(each.of(fields, self.separator) for each in self.ranges)
        return stable_hash(chosen) % partitions

    def rank(self, key: bytes) -> tuple[object, ...]:
        """A sort key."""
        fields = key.split(self.separator)
        return tuple(_rank(each.of(fields, self.separator), each.flags) for each in self.ranges)


def _rank(text: bytes, flags: str) -> object:
    if "n" in flags:
        match = _NUMBER.match(text)  # like `sort -n`, it takes what is not a number for 0
        if match is None:
            return 0
        if match.lastindex:
            number = Decimal(match[0].decode())
            return number.copy_negate() if "r" in flags else number
        return -int(match[0]) if "r" in flags else int(match[0])
    if "r" in flags:
        # With an ending that is less than any byte, no text is the start of another.
        return (text.replace(b"\0", b"\0\1") + b"\0\0").translate(_INVERTED)
    return text
