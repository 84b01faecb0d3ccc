"""The Dataset, put together from the families of methods in `verbs/`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.dataset.hints import T, U
from nbmapreduce.api.dataset.verbs.by_key import ByKeyVerbs
from nbmapreduce.api.dataset.verbs.caching import CachingVerbs
from nbmapreduce.api.dataset.verbs.elementwise import ElementwiseVerbs
from nbmapreduce.api.dataset.verbs.fetching import FetchingVerbs
from nbmapreduce.api.dataset.verbs.inspecting import InspectingVerbs
from nbmapreduce.api.dataset.verbs.joins import JoinVerbs
from nbmapreduce.api.dataset.verbs.looking import LookingVerbs
from nbmapreduce.api.dataset.verbs.ordering import OrderingVerbs
from nbmapreduce.api.dataset.verbs.sampling import SamplingVerbs
from nbmapreduce.api.dataset.verbs.totals import TotalVerbs
from nbmapreduce.api.dataset.verbs.writing import WritingVerbs
from nbmapreduce.core.arguments import is_table
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan.items import Items


class Dataset(
    ElementwiseVerbs[T],
    ByKeyVerbs[T],
    JoinVerbs[T],
    OrderingVerbs[T],
    SamplingVerbs[T],
    CachingVerbs[T],
    FetchingVerbs[T],
    LookingVerbs[T],
    TotalVerbs[T],
    WritingVerbs[T],
    InspectingVerbs[T],
):
    """A recipe for records, which an action computes on the current cluster."""

    _refuse_capture = (
        "A function cannot use a Dataset. Combine the two with join or cogroup, or collect() a "
        "small one into a list or dict first."
    )

    def __getitem__(self, index: object) -> NoReturn:
        # `dict(dataset)` comes here too, since it takes anything with `keys` for a mapping.
        raise UsageError(
            "A Dataset cannot be indexed. For its first records, use take(n); for a column, "
            "select(name); for a list, collect(); and for a dict of its pairs, to_dict()."
        )

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> NoReturn:
            from nbmapreduce.api.dataset.other_names import no_such_method

            raise no_such_method(name, dir(type(self)))

    def __reduce__(self) -> Any:
        raise UsageError(self._refuse_capture)


def from_items(iterable: Iterable[U], partitions: int | None = None) -> Dataset[U]:
    """A dataset of these items, as they are now. A `range` is not expanded in the notebook."""
    if is_table(iterable):
        raise UsageError("from_items cannot take a table. For its rows, use mr.from_arrow(table).")
    if isinstance(iterable, Dataset) or not isinstance(iterable, Iterable):
        given = "a Dataset" if isinstance(iterable, Dataset) else brief(iterable)
        raise UsageError(f"from_items takes a list or other iterable, not {given}.")
    items = Items(iterable, declare.partition_count(partitions))
    return Dataset._from_source(items, items.setup)
