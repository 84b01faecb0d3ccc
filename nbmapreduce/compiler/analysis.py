"""What the notebook learns about a step when it is declared."""

import dataclasses
import functools
import inspect
import pickle
from types import CodeType
from typing import Any, Literal

from nbmapreduce.compiler.translate.program import Program, translate_step
from nbmapreduce.compiler.tree import Unsupported
from nbmapreduce.compiler.usage import fields_read, gives_pairs
from nbmapreduce.introspect.source import Definition, definition

Tier = Literal["kernels", "fused", "interpreter"]

EXPANDING = ("flat_map", "mapper", "pair_mapper", "path_mapper")
_ON_RECORDS = ("map", "flat_map", "filter", "key_by", "mapper")


@dataclasses.dataclass(frozen=True)
class Analysis:
    tier: Tier
    reason: str
    pure: bool = False
    changes: bool = True  # it may change a record in place
    fields: frozenset[str] | None = None  # the only keys that it reads from a dict record
    pairs: bool = False  # all that it yields, or else returns, is written as `key, value`
    # The fingerprint and pickled syntax of each function that was inlined, in order. Workers may
    # lack the source. Captured values are not here: a worker finds them in the loaded function.
    sources: tuple[tuple[object, bytes], ...] = dataclasses.field(default=(), repr=False)

    def program(self, kind: str, function: Any) -> Program:
        """Raises Unsupported."""
        remaining = iter(self.sources)

        def find(code: CodeType) -> Definition | None:
            fingerprint, syntax = next(remaining, (None, b""))
            return pickle.loads(syntax) if fingerprint == _fingerprint(code) else None

        return translate_step(kind, function, find)


def analyse(kind: str, function: Any) -> Analysis:
    sources = []

    def find(code: CodeType) -> Definition | None:
        if (node := definition(code)) is not None:
            sources.append((_fingerprint(code), _pickled(node)))
        return node

    generator = inspect.isgeneratorfunction(function)
    facts = Analysis(
        "kernels",
        "It compiles to kernels.",
        fields=fields_read(function) if kind in _ON_RECORDS else None,
        pairs=generator == (kind in EXPANDING) and gives_pairs(function, generator),
    )
    try:
        program = translate_step(kind, function, find)
    except (Unsupported, RecursionError) as refusal:
        why = refusal if isinstance(refusal, Unsupported) else "is nested too deeply"
        return dataclasses.replace(facts, tier="fused", reason=f"It {why}, so it runs as written.")
    return dataclasses.replace(
        facts, pure=program.pure, changes=program.changes, sources=tuple(sources)
    )


def _fingerprint(part: Any) -> object:
    """Bytecode alone would not show that a module's function now has another name or constant."""
    if isinstance(part, CodeType):
        names = part.co_names, part.co_varnames, part.co_cellvars, part.co_freevars
        signature = part.co_argcount, part.co_posonlyargcount, part.co_kwonlyargcount
        return part.co_code, part.co_exceptiontable, names, signature, _fingerprint(part.co_consts)
    if isinstance(part, tuple | frozenset):
        return type(part)(map(_fingerprint, part))
    return hex(part) if type(part) is int else repr(part)  # `repr` refuses a very long int


@functools.lru_cache(maxsize=1024)
def _pickled(node: Definition) -> bytes:
    return pickle.dumps(node)
