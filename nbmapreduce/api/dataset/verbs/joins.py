"""Verbs that take other datasets."""

from collections.abc import Sequence
from typing import Any, Self, get_args

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.dataset.recipe import Recipe
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op


class JoinVerbs(Recipe):
    def union(self, *others: Self) -> Self:
        """These records, then those of each other dataset."""
        inputs = self._nodes_with("union", others)
        by_path = all(node.keyed_by_path for node in inputs)
        return self._derive(nodes.Union(inputs, keyed_by_path=by_path), *others)

    def cogroup(self, other: Self, *more: Self, partitions: int | None = None) -> Self:
        """`(key, (its values here, its values in the other))` for each key of either."""
        inputs = self._nodes_with("cogroup", (other, *more))
        count = declare.partition_count(partitions)
        return self._derive(nodes.Group(inputs, count, "cogroup"), other, *more)

    def join(self, other: Self, how: op.How = "inner", partitions: int | None = None) -> Self:
        """`(key, (left, right))` for each match, with None for a missing side.

        `how="anti"` gives the pairs whose key is not in `other`.
        """
        if how not in get_args(op.How):
            raise UsageError(
                f"how is one of {', '.join(map(repr, get_args(op.How)))}, not {brief(how)}."
            )
        inputs = self._nodes_with("join", [other])
        return self._derive(nodes.Join(inputs, declare.partition_count(partitions), how), other)

    def _nodes_with(self, verb: str, others: Sequence[Any]) -> tuple[nodes.Node, ...]:
        for other in others:
            if not isinstance(other, Recipe):
                raise UsageError(
                    f"{verb} takes a Dataset, not {brief(other)}. Make one with mr.from_items(...)."
                )
        return (self._node, *(other._node for other in others))
