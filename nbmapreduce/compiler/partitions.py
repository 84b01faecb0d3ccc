"""Compiling a `map_partitions` function: it is a `flat_map` of one record, the partition's list.

A list can stand for the iterator only if the function reads it once, from start to end.
"""

import dataclasses
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from nbmapreduce.compiler.analysis import Analysis, analyse
from nbmapreduce.compiler.tiers import COLUMNAR
from nbmapreduce.compiler.tree import (
    RECORD,
    Apply,
    Assign,
    Block,
    Collect,
    Emit,
    Exit,
    For,
    Value,
    While,
    children,
    walk,
)

# What these give for an iterator, they give for a list.
_READERS = ("list", "tuple", "set", "dict", "sorted", "sum", "min", "max", "collections.Counter")
_READS_ONCE = {f"{name}({{}})" for name in _READERS} | {"list(enumerate({}))"}


def analyse_partitions(function: Any) -> Analysis:
    analysis = dataclasses.replace(analyse("flat_map", function), fields=None)
    if analysis.tier != COLUMNAR:
        return analysis
    if list(_uses(analysis.translation("flat_map", function).body, False)) != [True]:
        return Analysis("fused", "It does not simply read its records once, so it runs as written.")
    return analysis


def _uses(node: Any, repeated: bool) -> Iterator[bool]:
    """For each use of the records, whether it is a single reading of them."""
    for child in children(node):
        is_looped_over = isinstance(node, For) and child is node.items
        again = repeated or (isinstance(node, For | While) and not is_looped_over)
        if child == RECORD:
            is_read = isinstance(node, Apply) and node.operation in _READS_ONCE
            yield (is_looped_over or is_read) and not again
        else:
            yield from _uses(child, again)


def is_record_by_record(block: Block) -> bool:
    """Whether it emits, for a list, what it emits for each piece of the list in turn."""
    match _acting(block):
        case [For(_, items, _, plan)] if items == RECORD:
            return not (plan.carried or plan.logs or plan.leaves)
        case [For(target, items, [Emit(item)])] if item == target:
            while isinstance(items, Value) and len(last := _acting(items.body)) == 1:
                items = last[0].value if isinstance(last[0], Emit) else RECORD
            return isinstance(items, Collect) and is_record_by_record(items.body)
    return False


def _acting(block: Block) -> Block:
    """Without what comes after its end, or has nothing to do with the records."""
    reached = takewhile(lambda each: not isinstance(each, Exit), block)
    return [each for each in reached if not isinstance(each, Assign) or RECORD in walk(each)]
