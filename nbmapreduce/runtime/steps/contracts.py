"""What mappers and reducers must give back, and messages for the usual slips."""

import dis
import functools
import inspect
from collections.abc import Iterable, Mapping, MappingView, Set
from types import CodeType, GeneratorType
from typing import Any

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError

NOT_PAIRS_ADVICE = "A pair is a tuple or list of length two, as from `yield word, 1`."
_ONE_THING = (tuple, str, bytes, bytearray, Mapping, Set)


def not_a_pair(record: object) -> UsageError:
    return UsageError(f"Expected a (key, value) pair, but got {brief(record)}. {NOT_PAIRS_ADVICE}")


def yielded(result: Any) -> Iterable[Any]:
    """The records that a mapper, combiner or reducer gave."""
    if result is None:
        return ()
    if type(result) in (list, GeneratorType) or isinstance(result, MappingView):
        return result  # type: ignore[no-any-return]
    if isinstance(result, _ONE_THING) or not isinstance(result, Iterable):
        raise UsageError(
            f"The function returned {brief(result)}, but it should yield its records, as in "
            "`yield key, value`. Returning a list of records also works."
        )
    return result


def check_reduced(result: Any, key: object, function: Any = None) -> None:
    if type(result) is list and len(result) == 2 and result[0] is key and _reads_key(function):
        raise UsageError(
            f"The function returned {brief(result)}, which would be two separate records. "
            "To give one pair, use `yield key, total`."
        )


def _reads_key(function: Any) -> bool:
    """Small numbers and texts are shared objects, so a value can be the key by coincidence."""
    is_method = not inspect.isfunction(function)
    code = getattr(function.__call__ if is_method and function else function, "__code__", None)
    if code is None or code.co_argcount <= is_method:
        return True
    return _uses(code, code.co_varnames[is_method])


@functools.lru_cache(maxsize=16)
def _uses(code: CodeType, variable: str) -> bool:
    # Newer Pythons have instructions that name two variables.
    named = (each.argval for each in dis.get_instructions(code) if "FAST" in each.opname)
    return variable in code.co_cellvars or any(
        variable in (names if isinstance(names, tuple) else (names,)) for names in named
    )


def changed_key(key: object, pair: object) -> UsageError:
    return UsageError(
        f"The combiner changed the key {brief(key)}: it yielded {brief(pair)}. A combiner may run "
        "any number of times, so it must yield the key that it was given. Change keys in the "
        "mapper or the reducer."
    )
