"""Verbs that take other datasets."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args, overload

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.dataset.hints import Columns, K, Row, T, U, V, W
from nbmapreduce.api.dataset.recipe import Recipe
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op

if TYPE_CHECKING:
    from nbmapreduce import Dataset


class JoinVerbs(Recipe[T]):
    def union(self, *others: Dataset[U]) -> Dataset[T | U]:
        """These records, then those of each other dataset."""
        inputs = self._nodes_with("union", others)
        by_path = all(node.keyed_by_path for node in inputs)
        return self._derive(nodes.Union(inputs, keyed_by_path=by_path), *others)

    @overload
    def cogroup(
        self: JoinVerbs[tuple[K, V]],
        other: Dataset[tuple[Any, W]],
        *,
        partitions: int | None = None,
    ) -> Dataset[tuple[K, tuple[list[V], list[W]]]]: ...
    @overload
    def cogroup(self, other: Dataset, *more: Dataset, partitions: int | None = None) -> Dataset: ...
    def cogroup(self, other: Dataset, *more: Dataset, partitions: int | None = None) -> Dataset:
        """`(key, (its values here, its values in the other))` for each key of either."""
        inputs = self._nodes_with("cogroup", (other, *more))
        count = declare.partition_count(partitions)
        return self._derive(nodes.Group(inputs, count, "cogroup"), other, *more)

    @overload
    def join(
        self, other: Dataset, how: op.How = ..., partitions: int | None = None, *, on: Columns
    ) -> Dataset[Row]: ...
    @overload
    def join(
        self: JoinVerbs[tuple[K, V]],
        other: Dataset[tuple[Any, W]],
        how: Literal["inner"] = ...,
        partitions: int | None = None,
    ) -> Dataset[tuple[K, tuple[V, W]]]: ...
    @overload
    def join(
        self: JoinVerbs[tuple[K, V]],
        other: Dataset[tuple[Any, W]],
        how: Literal["left"],
        partitions: int | None = None,
    ) -> Dataset[tuple[K, tuple[V, W | None]]]: ...
    @overload
    def join(
        self: JoinVerbs[tuple[K, V]],
        other: Dataset[tuple[Any, W]],
        how: Literal["right"],
        partitions: int | None = None,
    ) -> Dataset[tuple[K, tuple[V | None, W]]]: ...
    @overload
    def join(
        self: JoinVerbs[tuple[K, V]],
        other: Dataset[tuple[Any, W]],
        how: Literal["outer"],
        partitions: int | None = None,
    ) -> Dataset[tuple[K, tuple[V | None, W | None]]]: ...
    @overload
    def join(
        self: JoinVerbs[tuple[K, V]],
        other: Dataset[tuple[Any, W]],
        how: Literal["anti"],
        partitions: int | None = None,
    ) -> Dataset[tuple[K, V]]: ...
    def join(
        self,
        other: Dataset,
        how: op.How = "inner",
        partitions: int | None = None,
        *,
        on: Columns | None = None,
    ) -> Dataset:
        """`(key, (left, right))` for each match, with None for a missing side.

        `how="anti"` gives the pairs whose key is not in `other`. With `on`, one or more
        columns, it joins dict rows into one dict, in which a clashing name gets "_right".
        """
        if how not in get_args(op.How):
            raise UsageError(
                f"how is one of {', '.join(map(repr, get_args(op.How)))}, not {brief(how)}. "
                "To join rows by a column, use on=."
            )
        inputs = self._nodes_with("join", [other])
        if on is not None:
            return self._join_rows(other, how, partitions, declare.column_names(on, "on"))
        return self._derive(nodes.Join(inputs, declare.partition_count(partitions), how), other)

    def _join_rows(
        self, other: Dataset, how: op.How, partitions: int | None, on: list[str]
    ) -> Dataset[Row]:
        from nbmapreduce.runtime.tables import columns

        left, right = (
            side._apply(declare.key_step("join", on))._map_stream(
                "", columns.rows_in_arrow, grows=False
            )
            for side in (self, other)
        )
        pairs = nodes.Join((left._node, right._node), declare.partition_count(partitions), how)
        rows = left._derive(pairs, right).values()
        if how == "anti":
            return rows
        if how != "inner":
            # A row without a partner needs the other side's columns, which its task may never see.
            sides = [(columns.LEFT, left, "left"), (columns.RIGHT, right, "right")]
            first, *more = (
                side._map_stream("list columns", partial(columns.names_in, number))
                for number, side, kept_in in sides
                if how != kept_in
            )
            names = first.union(*more).reduce_by_key(columns.all_names, partitions=1)
            everywhere = (rows._apply(op.Pad("value"))._node, names._node)
            rows = rows._derive(nodes.Join(everywhere, None, "inner", right_is_small=True)).values()
        return rows._map_stream("merge rows", columns.MergeRows(on, how != "inner", new_id()))

    def product(self, other: Dataset[U]) -> Dataset[tuple[T, U]]:
        """`(record, other record)` for every combination: a join in which all keys are equal."""
        self._nodes_with("product", [other])
        return self._apply(op.Pad("value")).join(other._apply(op.Pad("value"))).values()

    def _nodes_with(self, verb: str, others: Sequence[Any]) -> tuple[nodes.Node, ...]:
        for other in others:
            if not isinstance(other, Recipe):
                raise UsageError(
                    f"{verb} takes a Dataset, not {brief(other)}. Make one with mr.from_items(...)."
                )
        return (self._node, *(other._node for other in others))
