"""As much of Thrift's compact protocol as a Parquet footer uses."""

from typing import IO, Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = *range(1, 10), 12

Struct = dict[tuple[int, int], Any]  # by each field's number and type


def decoded(kind: int, stream: IO[bytes]) -> Any:
    """A list is its items' type and the items. Text and other scalars stay encoded."""
    if kind in (I16, I32, I64):
        zigzag = _read_varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == STRUCT:
        struct: Struct = {}
        number = 0
        while header := stream.read(1)[0]:
            step, kind = divmod(header, 16)
            number = number + step if step else decoded(I16, stream)
            struct[number, kind] = b"" if kind in (TRUE, FALSE) else decoded(kind, stream)
        return struct
    if kind == LIST:
        count, kind = divmod(stream.read(1)[0], 16)
        count = _read_varint(stream) if count == 15 else count
        return kind, [decoded(kind, stream) for _ in range(count)]
    if kind == BINARY:
        size = _read_varint(stream)
        return _varint(size) + stream.read(size)
    return stream.read({TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}[kind])


def encoded(kind: int, value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if kind == LIST:
        kind, items = value
        return list_header(kind, len(items)) + b"".join(encoded(kind, item) for item in items)
    if kind == STRUCT:
        data, last = bytearray(), 0
        for (number, kind), field in value.items():
            step, last = number - last, number
            if 0 < step < 16:
                data.append(step * 16 + kind)
            else:
                data += bytes([kind]) + encoded(I16, number)
            data += encoded(kind, field)
        return bytes(data) + b"\0"
    return _varint((value << 1) ^ (value >> 63))


def list_header(kind: int, count: int) -> bytes:
    return bytes([min(count, 15) * 16 + kind]) + (_varint(count) if count >= 15 else b"")


def _read_varint(stream: IO[bytes]) -> int:
    number = shift = 0
    while (byte := stream.read(1)[0]) >= 128:
        number |= (byte - 128) << shift
        shift += 7
    return number | byte << shift


def _varint(number: int) -> bytes:
    data = bytearray()
    while number >= 128:
        data.append(number & 127 | 128)
        number >>= 7
    data.append(number)
    return bytes(data)
