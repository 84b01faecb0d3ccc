"""Writes one Python loop for neighbouring steps. For a `flat_map` and a `map`, it is roughly:

    for x0 in records:
        for x1 in call0(x0):
            if type(x1) not in IMMUTABLE: x1 = owned(x1)
            k1, v1 = call1(x1)
            ...
            first.append(k1); second.append(v1)

A record lives in one variable, or as a key and a value in two. Nothing else in the loop refers to
it, so `owned` can tell from reference counts whether the function has kept any part of it. A
function that has nowhere to keep an object, and gives one record, needs no such check. If it is the
last and returns a list, its records can share parts only with each other, and are checked by batch.
"""

import functools
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import Any, NamedTuple

from nbmapreduce.plan.steps import EXPANDS, TAKES_PAIRS
from nbmapreduce.records.batch import is_pair
from nbmapreduce.records.copies.copying import IMMUTABLE
from nbmapreduce.records.copies.ownership import is_only_reference, owned
from nbmapreduce.runtime.reporting.failures import USER_ERRORS
from nbmapreduce.runtime.steps.contracts import not_a_pair

MOST_STEPS = 6  # Python allows 20 nested blocks, and a step may open two


class Shape(NamedTuple):
    """All that the loop's source needs to know of a step."""

    kind: str
    skips: bool  # it may skip bad records
    emits_pairs: bool  # it must give pairs
    written_as_pairs: bool  # it is known to
    stateless: bool  # it can reach nothing mutable but its argument, and is no generator

    @property
    def gives_own_lists(self) -> bool:
        """Whether a list that it returns may go whole to the output, if it is the last step."""
        each_alone = self.skips or self.emits_pairs or self.written_as_pairs
        return self.kind in EXPANDS - {"flat_map_values"} and self.stateless and not each_alone


class Generated(NamedTuple):
    run: Callable[..., Generator[None, int, None]]
    gives_pairs: bool
    may_share: bool  # its records may have parts in common with each other


def one_to_one(shapes: tuple[Shape, ...]) -> bool:
    return not any(s.kind in EXPANDS or s.kind == "filter" or s.skips for s in shapes)


def released(records: list[Any]) -> Iterator[Any]:
    """Empties the list as it goes, so that the list does not count as holding a record."""
    records.reverse()
    return map(list.pop, repeat(records, len(records)))


@functools.lru_cache(maxsize=256)
def generate(shapes: tuple[Shape, ...], halves: bool, fields: tuple[str, ...]) -> Generated:
    """The input is records, or else `halves` of pairs, or the values of a dict's `fields`."""
    writer = _Writer(halves, len(shapes) - 1)
    parameters = "records, steps, calls, path, first, second, starts, left, failed, type=type"
    writer.open(f"def loop({parameters}):")
    writer.line(writer.take_calls)
    writer.line("same = VARIED; mutable = False")
    setup = len(writer.lines) - 1
    names = [f"field{n}" for n in range(len(fields))]
    writer.open(f"for {', '.join(names) or writer.target} in records:")
    if fields:
        items = (f"{field!r}: {name}" for field, name in zip(fields, names, strict=True))
        writer.line(f"x0 = {{{', '.join(items)}}}")
    if not one_to_one(shapes):
        writer.line("starts.append(len(first))")
    for number, shape in enumerate(shapes):
        writer.step(number, shape)
    writer.emit()
    writer.count_lists_at_once()
    writer.lines[setup] += "".join(f"; seen{n} = None" for n in range(writer.checks))
    source = "\n".join([*writer.lines, *reversed(writer.handlers), " return; yield"])
    helpers = is_pair, is_only_reference, not_a_pair, owned, released
    namespace: dict[str, Any] = {helper.__name__: helper for helper in helpers}
    namespace.update(IMMUTABLE=IMMUTABLE, USER_ERRORS=USER_ERRORS, VARIED=object())
    exec(compile(source, "<nbmapreduce loop>", "exec"), namespace)
    return Generated(namespace["loop"], writer.halves, writer.takes_lists_whole)


def _indented(lines: list[str]) -> list[str]:
    return [" " + line for line in lines]


class _Writer:
    def __init__(self, halves: bool, last: int) -> None:
        self.checks = 0
        self.takes_lists_whole = False
        self.take_calls = "".join(f"call{n}, " for n in range(last + 1)) + "= calls"
        self._innermost = 0  # the line of the innermost loop, if that may run over a list
        self._last, self._in_last = last, False
        self._unfixed = False  # the last pair's value is yet to be fixed
        self.lines: list[str] = []
        self.handlers: list[str] = []  # those of the inner loops, which come after all lines
        self.halves = halves  # whether the record is in `k` and `v`, or in `x`
        self._indent = ""
        self._level = 0  # of inner loops, each of which has its own variables

    @property
    def names(self) -> tuple[str, str, str]:
        return f"x{self._level}", f"k{self._level}", f"v{self._level}"

    @property
    def target(self) -> str:
        x, k, v = self.names
        return f"({k}, {v})" if self.halves else x

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def open(self, text: str) -> None:
        self.line(text)
        self._indent += " "

    def step(self, number: int, shape: Shape) -> None:
        x, k, v = self.names
        self._in_last = number == self._last
        kind, call = shape.kind, f"call{number}"
        if kind in TAKES_PAIRS and not self.halves:
            with self._guarded(number):
                self._split()
        elif kind not in TAKES_PAIRS and self.halves:
            self.line(f"{x} = {k}, {v}; {k} = {v} = None")
            self.halves = False
        if kind in EXPANDS:
            arguments = {"pair_mapper": f"{k}, {v}", "path_mapper": f"path, {x}"}
            self._expand(
                number, shape, f"{call}({arguments.get(kind, v if self.halves else x)})", key=k
            )
            return
        with self._guarded(number):
            if kind in ("keys", "values"):
                self.line(f"{x} = {k if kind == 'keys' else v}; {k} = {v} = None")
                self.halves = False
            elif kind == "filter":
                self.line(f"if not {call}({x}): continue")
            elif kind == "map_values":
                self.line(f"{v} = {call}({v})")
            elif kind == "key_by" or shape.written_as_pairs:
                also = f", {x}" if kind == "key_by" else ""
                self.line(f"{k}, {v} = {call}({x}){also}; {x} = None")
                self.halves = True
            else:
                self.line(f"{x} = {call}({x})")
            if not shape.stateless and kind not in ("keys", "values"):
                self._fix_record()

    def emit(self) -> None:
        """While every value is the same number, as when counting, `second` holds it only once."""
        x, k, v = self.names
        if not self.halves:
            self.line(f"first.append({x})")
            return
        indent = self._indent
        self.open(f"if {v} is not same:")
        if self._unfixed:
            self._fix(v)
        self.line("if same is not VARIED: second *= len(first); same = VARIED")
        self.line(f"elif not first and type({v}) is int: same = {v}")
        self.line(f"second.append({v})")
        self._indent = indent
        self.line(f"first.append({k})")

    def count_lists_at_once(self) -> None:
        """Repeat the innermost loop without its countdown, for a list that fits in the batch."""
        if not self._innermost:
            return
        head, *countdown_and_body = counted = self.lines[self._innermost :]
        indent = head.removesuffix(head.lstrip())
        at_once = [head, *countdown_and_body[2:]]
        if self.takes_lists_whole:
            at_once = [f"{indent}first += given"]
        self.lines[self._innermost :] = [
            f"{indent}if type(given) is list and len(given) <= left:",
            *_indented([f"{indent}left -= len(given)", *at_once]),
            f"{indent}else:",
            *_indented(counted),
        ]

    @contextmanager
    def _guarded(self, number: int) -> Iterator[None]:
        handler, indent = self._handler(number), self._indent
        self.open("try:")
        yield
        self.lines.append(handler)
        self._indent = indent

    def _handler(self, number: int) -> str:
        action = f"failed({number}, error, {self.target}); continue"
        return f"{self._indent}except USER_ERRORS as error: {action}"

    def _expand(self, number: int, shape: Shape, call: str, key: str) -> None:
        self.handlers.append(self._handler(number))
        self.open("try:")
        self._level += 1
        _, k, v = self.names
        self.line(f"given = {call}")
        self.takes_lists_whole = self._in_last and shape.gives_own_lists
        if not (shape.written_as_pairs or self.takes_lists_whole):
            self.line(
                "if mutable and type(given) is list and is_only_reference(given): "
                "given = released(given)"
            )
        if shape.skips:
            self.line(f"given = steps[{number}].all_of(map(owned, given))")
        self.halves = shape.written_as_pairs
        self._innermost = len(self.lines) if shape.skips or not self.halves else 0
        self.open(f"for {v if shape.kind == 'flat_map_values' else self.target} in given:")
        # Counted here and not at the output, where a later filter might let nothing arrive.
        self.line("left -= 1")
        self.line(f"if left < 0: left = yield; same = VARIED; {self.take_calls}")
        if shape.kind == "flat_map_values":
            self.line(f"{k} = {key}")
            self.halves = True
        elif shape.emits_pairs and not self.halves:
            self._split()
        if shape.skips and shape.kind != "flat_map_values":
            return
        self._fix_record()

    def _split(self) -> None:
        x, k, v = self.names
        self.line(
            f"if (type({x}) is not tuple or len({x}) != 2) and not is_pair({x}): "
            f"raise not_a_pair({x})"
        )
        self.line(f"{k}, {v} = {x}; {x} = None")
        self.halves = True

    def _fix_record(self) -> None:
        x, k, v = self.names
        self._fix(k if self.halves else x)
        self._unfixed = self.halves and self._in_last
        if self.halves and not self._in_last:
            self._fix(v)

    def _fix(self, name: str) -> None:
        """Make the variable's value the loop's own. The tests only spare a call of `owned`."""
        indent, seen = self._indent, f"seen{self.checks}"
        self.checks += 1
        _, k, v = self.names
        own = whole = f"{name} = owned({name}); mutable = True"
        if self.halves:  # a key and its value may have a part in common
            whole = f"both = {k}, {v}; {k} = {v} = None; {k}, {v} = owned(both); both = None"
            whole += "; mutable = True"
        self.open(f"if type({name}) is not {seen}:")
        self.open(f"if type({name}) is tuple or type({name}) is frozenset:")
        self.open(f"for part in {name}:")
        self.line("if type(part) in IMMUTABLE: continue")
        self.open("if type(part) is tuple or type(part) is frozenset:")  # such as a pair's key
        self.open("for part in part:")
        self.line("if type(part) not in IMMUTABLE: break")
        self._indent = self._indent[:-1]
        self.line("else: continue")
        self._indent = self._indent[:-1]
        self.line("break")
        self._indent = self._indent[:-1]
        self.line("else: part = None")
        # Only now, since the loop's iterator was another holder of the tuple.
        self.line(f"if part is not None: part = None; {whole}")
        self._indent = indent + " "
        self.line(f"elif type({name}) in IMMUTABLE: {seen} = type({name})")
        if self.halves:
            self.line(f"elif type({k}) not in IMMUTABLE: {whole}")
        self.line(f"else: {own}")
        self._indent = indent
