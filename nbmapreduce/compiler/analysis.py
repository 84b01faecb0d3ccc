"""What the notebook learns about a step when it is declared."""

import dataclasses
import functools
import inspect
import pickle
from collections.abc import Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any

from nbmapreduce.compiler.tiers import COLUMNAR, Tier
from nbmapreduce.compiler.usage import fields_read, gives_pairs
from nbmapreduce.introspect.fingerprint import fingerprint
from nbmapreduce.introspect.source import Definition, definition
from nbmapreduce.plan.steps import KINDS

# The translator is imported where it is used, since the tasks of a small job never need it.
if TYPE_CHECKING:
    from nbmapreduce.compiler.translate.step import Translation


@dataclasses.dataclass(frozen=True)
class Analysis:
    tier: Tier
    reason: str
    line: str = ""  # the one that kept it from compiling, where one did
    pure: bool = False
    changes: bool = True  # it may change a record in place
    fields: frozenset[str] | None = None  # the only keys that it reads from a dict record
    pairs: bool = False  # all that it yields, or else returns, is written as `key, value`
    # The fingerprint and pickled syntax of each function that was inlined. Workers may
    # lack the source. Captured values are not here: a worker finds them in the loaded function.
    sources: tuple[tuple[str, bytes], ...] = dataclasses.field(default=(), repr=False)
    # Those that it or the steps before it make, for the analysis of the next step.
    classes: tuple[type, ...] = dataclasses.field(default=(), repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        """A task has its own copies of the classes, and finds them by translating."""
        return vars(self) | {"classes": ()}

    def translation(self, kind: str, function: Any, met: Sequence[type] = ()) -> "Translation":
        """Raises Unsupported."""
        from nbmapreduce.compiler.translate.step import translate_step

        sources = dict(self.sources)

        def find(code: CodeType) -> Definition | None:
            syntax = sources.get(fingerprint(code))
            return None if syntax is None else pickle.loads(syntax)

        return translate_step(kind, function, find, met)


def analyse(kind: str, function: Any, met: Sequence[type] = ()) -> Analysis:
    """`met` are the classes that the steps before it make."""
    from nbmapreduce.compiler.translate.refusals import line_of
    from nbmapreduce.compiler.translate.step import translate_step
    from nbmapreduce.compiler.tree import Unsupported

    sources = {}

    def find(code: CodeType) -> Definition | None:
        if (node := definition(code)) is not None:
            sources[fingerprint(code)] = _pickled(node)
        return node

    traits, generator = KINDS[kind], inspect.isgeneratorfunction(function)
    gives_records = traits.is_mapper or kind == "flat_map"  # several, and whole: not just values
    facts = Analysis(
        COLUMNAR,
        "It compiles to kernels.",
        fields=fields_read(function) if traits.takes == "record" else None,
        pairs=generator == gives_records and gives_pairs(function, generator),
        classes=tuple(met),
    )
    try:
        translation = translate_step(kind, function, find, met)
    except (Unsupported, RecursionError) as refusal:
        why = refusal if isinstance(refusal, Unsupported) else "is nested too deeply"
        return dataclasses.replace(
            facts, tier="fused", reason=f"It {why}, so it runs as written.", line=line_of(refusal)
        )
    helpers = " and ".join(f"`{name}`" for name in translation.by_row)
    return dataclasses.replace(
        facts,
        reason=f"It compiles to kernels, but for its calls of {helpers}."
        if helpers
        else facts.reason,
        pure=translation.pure,
        changes=translation.changes,
        sources=tuple(sources.items()),
        classes=translation.classes,
    )


@functools.lru_cache(maxsize=1024)
def _pickled(node: Definition) -> bytes:
    return pickle.dumps(node)
