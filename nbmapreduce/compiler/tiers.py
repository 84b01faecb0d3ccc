"""The ways in which a step can run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

# As `explain()` shows them: on columns, in one generated loop, or on the reference interpreter.
Tier = Literal["kernels", "fused", "interpreter"]
COLUMNAR: Tier = "kernels"

_forced: list[Tier | None] = []


@contextmanager
def forcing(tier: Tier | None) -> Iterator[None]:
    """For tests: in this process, use a tier wherever it can run, whether or not that pays."""
    _forced.append(tier)
    try:
        yield
    finally:
        _forced.pop()


def forced_tier() -> Tier | None:
    return _forced[-1] if _forced else None
