"""Numbers to text and back, and templates."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.compiler.ops.numbers import EXACT, floats
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.ops.text.characters import rows_with
from nbmapreduce.compiler.ops.text.methods import join_fields
from nbmapreduce.compiler.tree import TooLarge
from nbmapreduce.compiler.vectors.convert import typed
from nbmapreduce.compiler.vectors.nested import Records
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import MAX_TEXT, Constant, Mask, Numbers, Texts, Vector
from nbmapreduce.records.codec import text_scalar, to_numpy


@op("str({})", "int")
@op("format({})", "int")
def digits(a: Vector) -> Texts:
    return Texts(pa.array(np.ascontiguousarray(a.numbers())).cast(pa.string()))


@op("format({}, {})", "int, =str")
def padded_digits(a: Vector, specification: str) -> Outcome:
    if re.fullmatch(r"0?([1-9][0-9]?)?d?", specification) is None:
        return None
    return _padded(a, specification), a.numbers() < 0


def _padded(a: Vector, form: str) -> Texts:
    """Ints that are not negative, in a format such as "03d"."""
    if not (width := int(form.removesuffix("d") or 0)):
        return digits(a)
    return Texts(pc.ascii_lpad(digits(a).array, width, "0" if form[0] == "0" else " "))


@op("bin({})", "int")
def binary(a: Vector) -> Outcome:
    doubtful = (a.numbers() < 0) | (a.numbers() > EXACT)
    values = np.where(doubtful, 0, a.numbers())
    lengths = np.maximum(np.frexp(values)[1], 1)
    size = (int(lengths.max(initial=1)) + 2 + 7) // 8  # in bytes, with room for the prefix
    if 8 * size * a.size > MAX_TEXT:
        raise TooLarge
    data = np.unpackbits(values.astype(">u8").view(np.uint8).reshape(-1, 8)[:, -size:])
    data += ord("0")
    ends = np.arange(1, a.size + 1) * 8 * size
    data[ends - lengths - 1] = ord("b")
    return Spans(Texts.of(np.append(0, ends), data), ends - lengths - 2, ends), doubtful


def _pad(side: str, a: Texts, width: int, filler: str = " ") -> Outcome:
    if len(filler) != 1 or not filler.isascii() or not 0 <= width * a.size <= MAX_TEXT:
        return None
    return Texts(getattr(pc, f"utf8_{side}pad")(a.array, width, filler))


for _method, _side in ("ljust", "r"), ("rjust", "l"):
    op(f"{{}}.{_method}({{}})", "str, =int")(partial(_pad, _side))
    op(f"{{}}.{_method}({{}}, {{}})", "str, =int, =str")(partial(_pad, _side))


@op("{}.zfill({})", "str, =int")
def fill_zeros(a: Texts, width: int) -> Outcome:
    padded, data = _pad("l", a, width, "0"), a.bytes[1]
    signed = rows_with(a, (data == ord("-")) | (data == ord("+")))
    return (padded, signed) if isinstance(padded, Texts) else None


@op("format({}, {})", "number, =str")
def fixed_point(a: Vector, specification: str) -> Outcome:
    if (parts := re.fullmatch(r"\.([1-9])f", specification)) is None:
        return None
    places = int(parts[1])
    scaled = np.abs(floats(a)) * 10.0**places
    nearest = np.rint(scaled)
    # Near a tie, the rounding in `scaled` could decide what the exact value should.
    certain = (scaled < 2**40) & (np.abs(scaled - nearest) < 0.499)
    whole = digits(Numbers(np.where(certain, nearest, 0).astype(np.int64))).array
    text = pc.binary_replace_slice(pc.ascii_lpad(whole, places + 1, "0"), -places, -places, ".")
    if (negative := np.signbit(floats(a))).any():
        text = pc.if_else(pa.array(negative), pc.binary_replace_slice(text, 0, 0, "-"), text)
    return Texts(text), ~certain


@op("{} % {}", "=str, tuple", "=str, str", "=str, int")
def interpolate(template: str, a: Vector) -> Outcome:
    pieces = re.split(r"%(s|(?:0?[1-9])?d)", template)
    if any("%" in literal for literal in pieces[::2]):
        return None
    fields = a.fields if isinstance(a, Records) else [a]
    return _fill(pieces[::2], fields, [piece.removesuffix("s") for piece in pieces[1::2]])


@op("{}.format({})", "=str, any")
@op("{}.format({}, {})", "=str, any, any")
@op("{}.format({}, {}, {})", "=str, any, any, any")
def fill_braces(template: str, *fields: Vector) -> Outcome:
    literals = template.split("{}")
    if any("{" in literal or "}" in literal for literal in literals):
        return None
    return _fill(literals, fields, [""] * (len(literals) - 1))


def _fill(literals: list[str], fields: Sequence[Vector], formats: list[str]) -> Outcome:
    """The fields between the literals. Each is an int or, if its format is empty, a text."""
    if not fields or len(fields) != len(formats):
        return None
    size = fields[0].size
    pieces: list[Vector] = [Constant(literals[0], size)]
    for field, form, literal in zip(map(typed, fields), formats, literals[1:], strict=True):
        if field.kind is not int and (form or field.kind is not str):
            return None
        if len(form) > 1 and field.numbers().min(initial=0) < 0:
            return None
        pieces += [_padded(field, form) if field.kind is int else field, Constant(literal, size)]
    return join_fields("", Records(pieces, None, size))


def _parse(a: Texts, kind: pa.DataType, doubtful: Mask) -> Outcome:
    array = pc.if_else(pa.array(doubtful), text_scalar("0"), a.array) if doubtful.any() else a.array
    return Numbers(to_numpy(array.cast(kind))), doubtful


def _unusual(a: Texts, usual: Mask) -> Mask:
    """Rows that are not a minus sign or none, then a digit, then usual bytes."""
    offsets, data = a.bytes
    if not len(data):
        return np.ones(a.size, bool)
    signed = (data.take(offsets[:-1], mode="clip") == ord("-")) & (np.diff(offsets) > 0)
    usual[offsets[:-1][signed]] = True
    first = offsets[:-1] + signed
    no_digit = (first >= offsets[1:]) | (data.take(first, mode="clip") - np.uint8(48) > 9)
    return np.asarray(no_digit | rows_with(a, ~usual))


@op("int({})", "spans")
def parse_short_int(a: Spans) -> Outcome:
    """Up to eight digits are one machine word, in which neighbours are added up in three steps."""
    if a.lengths.max(initial=0) > 8 or a.lengths.min(initial=1) == 0:
        return None
    words = a.source.words[a.starts] ^ np.uint64(0x3030303030303030)
    words <<= (64 - 8 * a.lengths).view(np.uint64)  # so the text has leading zeros
    others = (words | words + np.uint64(0x0606060606060606)) & np.uint64(0xF0F0F0F0F0F0F0F0)
    if (count := np.count_nonzero(others)) > a.size // 64:
        return None  # probably signs
    for bits, mask in (8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF):
        words *= np.uint64((10 ** (bits // 8) << bits) + 1)
        words >>= np.uint64(bits)
        words &= np.uint64(mask)
    return Numbers(words.view(np.int64), 10**8), others != 0 if count else None


@op("int({})", "str")
def parse_int(a: Texts) -> Outcome:
    offsets, data = a.bytes
    return _parse(a, pa.int64(), _unusual(a, data - np.uint8(48) <= 9) | (np.diff(offsets) > 18))


@op("float({})", "str")
def parse_float(a: Texts) -> Outcome:
    offsets, data = a.bytes
    doubtful = _unusual(a, (data - np.uint8(48) <= 9) | (data == ord(".")))
    doubtful |= np.diff(offsets) > 40
    try:
        return _parse(a, pa.float64(), doubtful)
    except pa.ArrowInvalid:
        return _parse(a, pa.float64(), doubtful | (to_numpy(pc.count_substring(a.array, ".")) > 1))
