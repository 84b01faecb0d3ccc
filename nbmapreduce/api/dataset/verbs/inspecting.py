"""Ways to look at a dataset's plan without running it in full."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nbmapreduce.api.dataset.hints import T
from nbmapreduce.api.dataset.recipe import Recipe
from nbmapreduce.core.arguments import whole_number

if TYPE_CHECKING:
    from nbmapreduce.views.plan import PlanOutline
    from nbmapreduce.views.trace import Trace


class InspectingVerbs(Recipe[T]):
    @property
    def partitions(self) -> int:
        """How many partitions it has. Finding out lists its files, and runs no function."""
        from nbmapreduce.api.dataset.outline import count_partitions

        return count_partitions(self._node)

    def explain(self) -> PlanOutline:
        """The stages, how records move between them, and each step's tier with the reason."""
        from nbmapreduce.api.dataset.outline import explain

        return explain(self._node)

    def trace(self, records: int = 20) -> Trace:
        """Run the plan on its first few records, to step through every phase."""
        from nbmapreduce.api.dataset.trace import trace

        return trace(self._node, whole_number(records, "records", 1))

    def __repr__(self) -> str:
        return repr(self._describe())

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self._describe()._repr_mimebundle_(**options)

    def _describe(self) -> PlanOutline:
        """What `repr` shows. It computes nothing."""
        from nbmapreduce.api.dataset.outline import describe

        return describe(self._node)
