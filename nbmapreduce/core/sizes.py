"""Byte counts as people write them."""

import re

from nbmapreduce.core.errors import UsageError

KB, MB, GB = 1 << 10, 1 << 20, 1 << 30
MAP_FROM = 256 * KB  # below this, one read costs less than a mapping
_UNITS = "BKMGT"


def parse_size(size: int | str, name: str) -> int:
    """Bytes from a number or from text such as "256MB". `name` is the parameter, for the error."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMGT])I?)?B?\s*", str(size).upper())
    count = int(float(match[1]) * 1024 ** _UNITS.index(match[2] or "B")) if match else 0
    if count < 1:
        raise UsageError(f'{name} is a number of bytes, or text such as "256MB", not {size!r}.')
    return count


def format_size(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.1f} {_UNITS[power]}B" if power else f"{count:.0f} B"
