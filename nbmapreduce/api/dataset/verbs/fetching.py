"""Actions that bring the records themselves into the notebook."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from nbmapreduce.api.dataset import actions
from nbmapreduce.api.dataset.hints import K, T, V
from nbmapreduce.api.dataset.recipe import Recipe, only_record
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.records.batch import is_pair

if TYPE_CHECKING:
    import pandas
    import pyarrow


class FetchingVerbs(Recipe[T]):
    def collect(self) -> list[T]:
        """All records, as a list."""
        return Driver("collect").run(lambda driver: actions.collect(driver, self._node))

    def __iter__(self) -> Iterator[T]:
        """The records, streamed: only a few partitions are computed ahead of the loop."""
        return chain.from_iterable(actions.stream(self._node, self._pins))

    def take(self, n: int) -> list[T]:
        """The first `n` records, computing no more than it must."""
        n = whole_number(n, "n", 0)
        return Driver("take").run(lambda driver: actions.take(driver, self._node, n))

    def first(self) -> T:
        """The first record."""
        return only_record(self.take(1), "first")

    def to_dict(self: FetchingVerbs[tuple[K, V]]) -> dict[K, V]:
        """All pairs, as a dict. A repeated key is refused, since a value would be lost."""
        return Driver("to_dict").run(lambda driver: _as_dict(actions.collect(driver, self._node)))

    def to_arrow(self) -> pyarrow.Table:
        """All records, as a table."""
        from nbmapreduce.formats.tables.convert import to_table

        return Driver("to_arrow").run(lambda driver: to_table(actions.gather(driver, self._node)))

    def to_pandas(self) -> pandas.DataFrame:
        """All records, as a DataFrame."""
        from importlib.util import find_spec

        if find_spec("pandas") is None:
            raise UsageError("to_pandas needs pandas. Run: pip install pandas")
        from nbmapreduce.formats.tables.frames import to_frame

        return Driver("to_pandas").run(lambda driver: to_frame(actions.gather(driver, self._node)))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)


def _as_dict(pairs: list[Any]) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    for count, pair in enumerate(pairs, 1):
        if not is_pair(pair):
            raise UsageError(
                f"to_dict takes (key, value) pairs, not {brief(pair)}. Make them with key_by."
            )
        key, value = pair
        try:
            found[key] = value
        except TypeError:
            raise UsageError(f"{brief(key)} cannot be a dict's key. Use a tuple.") from None
        if len(found) < count:
            raise UsageError(
                f"to_dict found the key {brief(key)} more than once. Bring its values together "
                "first, with reduce_by_key or group_by_key."
            )
    return found
