"""Whether a function of a total and a value has one of the forms in plan/merges.py."""

from typing import Any

from msgspec.structs import replace

from nbmapreduce.compiler.merge_reader import Reader
from nbmapreduce.compiler.merge_terms import Unknown, as_merge, has_field, is_part
from nbmapreduce.compiler.usage import plain_definition
from nbmapreduce.introspect.source import parameters_of, statements_of
from nbmapreduce.plan.merges import KnownMerge, Whole, merges_within


def known_merge(function: Any) -> KnownMerge | None:
    """For a function of two totals."""
    known = _read(function)
    if not known or not is_part(known.operand, ()):
        return None
    # A merge of fields looks for them itself, and for a long list it should do so only once.
    shape = known.total_shape | known.value_shape
    rest = (each for each in shape if each[1] is not None or not has_field(known.merge, each[0]))
    return replace(known, total_shape=frozenset(rest), value_shape=frozenset())


def known_step(function: Any) -> KnownMerge | None:
    """For a function that adds one record to a total."""
    known = _read(function)
    return None if known is None or Whole("first") in merges_within(known.merge) else known


def _read(function: Any) -> KnownMerge | None:
    if merge := as_merge(function):
        return KnownMerge(merge)
    node = plain_definition(function)
    if node is None or len(names := parameters_of(node)) != 2:
        return None
    try:
        return Reader(function, *names).read(statements_of(node))
    except Unknown:
        return None
