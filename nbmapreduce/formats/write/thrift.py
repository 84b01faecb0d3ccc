"""Thrift's compact protocol, enough to change numbers in a Parquet footer and keep the rest."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, TypeAlias

# Parquet's footer has no set or map.
TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)
_WIDTHS = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}  # a bool has a byte of its own only in a list
_LONG_LIST = 15

# Each field's type and value, by its number. A list's value is its items' type, and the items.
Struct: TypeAlias = dict[int, tuple[int, Any]]


def decode(data: bytes) -> Struct:
    struct: Struct = _read(iter(data), STRUCT)
    return struct


def encode(struct: Struct) -> bytes:
    _write(output := bytearray(), STRUCT, struct)
    return bytes(output)


def _read(data: Iterator[int], kind: int) -> Any:
    if I16 <= kind <= I64:
        zigzag = _read_varint(data)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == STRUCT:
        struct, number = {}, 0
        while header := next(data):
            number = number + (header >> 4) if header >> 4 else _read(data, I16)
            kind = header & 15
            struct[number] = kind, None if kind <= FALSE else _read(data, kind)
        return struct
    if kind == LIST:
        count, kind = divmod(next(data), 16)
        count = _read_varint(data) if count == _LONG_LIST else count
        return kind, [_read(data, kind) for _ in range(count)]
    return bytes(islice(data, _read_varint(data) if kind == BINARY else _WIDTHS[kind]))


def _read_varint(data: Iterator[int]) -> int:
    number = shift = 0
    while (byte := next(data)) > 127:
        number |= (byte & 127) << shift
        shift += 7
    return number | byte << shift


def _write(output: bytearray, kind: int, value: Any) -> None:
    if I16 <= kind <= I64:
        _write_varint(output, (value << 1) ^ (value >> 63))
    elif kind == STRUCT and isinstance(value, dict):  # else it is encoded already
        previous = 0
        for number, (kind, field) in value.items():
            if 0 < number - previous < 16:
                output.append((number - previous) << 4 | kind)
            else:
                output.append(kind)
                _write(output, I16, number)
            if kind > FALSE:
                _write(output, kind, field)
            previous = number
        output.append(0)
    elif kind == LIST:
        kind, items = value
        output.append(min(len(items), _LONG_LIST) << 4 | kind)
        if len(items) >= _LONG_LIST:
            _write_varint(output, len(items))
        for item in items:
            _write(output, kind, item)
    else:
        if kind == BINARY:
            _write_varint(output, len(value))
        output += value


def _write_varint(output: bytearray, number: int) -> None:
    while number > 127:
        output.append(number & 127 | 128)
        number >>= 7
    output.append(number)
