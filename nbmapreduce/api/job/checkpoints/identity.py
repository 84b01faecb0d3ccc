"""The fingerprint of a plan, in two halves: its code and settings, and each partition's input.

Both are the same in a new kernel. Ids that are drawn at random, such as a stage's, never count.
"""

import dataclasses
import importlib.util
import pickle
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct, structs

from nbmapreduce.api.job import caches
from nbmapreduce.api.job.checkpoints.dependencies import Contents, sealed
from nbmapreduce.closures import Closure, capture
from nbmapreduce.closures.fingerprint import of_blob, of_pickle
from nbmapreduce.core.errors import MapReduceError
from nbmapreduce.core.outside import stamp
from nbmapreduce.core.seams.stages import Blob, TaskInput, inputs_first, new_id
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.drafts import Branch, SealedStage
from nbmapreduce.plan.steps import Allowance, Step
from nbmapreduce.records.ports import Split
from nbmapreduce.settings import process
from nbmapreduce.settings.step import Declared

# Skipping bad records changes only the partitions that have some, and those say so themselves.
_NOT_CODE = frozenset(["inputs", "allowance", "source", "name", "on_change"])
# The first decides no record, and the second counts only where `hash` was called.
_NOT_SETTINGS = frozenset(["recursion limit", "hash secret"])
_UNDESCRIBED = (RecursionError, pickle.PickleError, TypeError, AttributeError, MapReduceError)


class Code:
    """All that decides a checkpoint's records besides its input, back to earlier checkpoints."""

    def __init__(self, checkpoint: nodes.Checkpoint) -> None:
        self.nodes = nodes.in_order(checkpoint.inputs[0], _is_checkpoint)
        found = op.closures_in(self.nodes)
        self.functions = [each for each in found if isinstance(each, Declared)]
        self.problem = ""  # why there is no fingerprint
        try:
            self.parts = [*self._steps(), *self._settings()]
        except _UNDESCRIBED as error:
            self.problem = f"a captured value has no fingerprint ({type(error).__name__}: {error})"
            self.parts = [("", new_id())]
        self.digest = sealed([digest for _, digest in self.parts])

    def _steps(self) -> Iterator[tuple[str, str]]:
        places = {node: place for place, node in enumerate(self.nodes)}
        for node in self.nodes:
            fields = {
                name: value for name, value in structs.asdict(node).items() if name not in _NOT_CODE
            }
            sources = [] if _is_checkpoint(node) else [places[each] for each in node.inputs]
            setup = _of_blobs(fields.pop("setup"))
            label = getattr(getattr(node, "operator", node), "label", "") or "a step"
            described = type(node).__name__, sources, list(map(_describe, fields.values()))
            yield f"the code of {label}, or a value that it uses,", sealed(described)
            yield "a class or a local module", sealed(setup)

    def _settings(self) -> Iterator[tuple[str, str]]:
        now = process.snapshot()
        libraries = {name for each in self.functions for name in each.settings.unaudited.libraries}
        settings: dict[str, Any] = now.per_process | now.per_thread | {"time zone": now.time_zone}
        if "pandas" not in libraries:  # they are set for the notebook's own tables
            options = settings["pandas options"].items()
            settings["pandas options"] = {k: v for k, v in options if not k.startswith("display.")}
        for name in sorted(settings.keys() - _NOT_SETTINGS):
            yield f"the notebook's {name}", sealed(_describe(settings[name]))
        # A cache keeps the records that it made under the settings of that time.
        earlier = [cache.settings for node in self.nodes if (cache := caches.caches.get(node))]
        for then in (then for each in earlier for then in each.values() if then != now):
            yield "a setting, after a cache was filled,", sealed(_describe(then))
        for name in sorted(libraries):
            yield f"the version of {name}", _version(name)
        # Inline, a task calls what the notebook has put in a library's module.
        for module, name in sorted(
            {at for each in self.functions for at in each.settings.replaced}
        ):
            replacement = capture(getattr(sys.modules.get(module), name), f"{module}.{name}")
            yield f"{module}.{name}", sealed(_describe(replacement))

    def sources(self) -> dict[object, int]:
        """A number for each node that reads splits."""
        leaves = (node for node in self.nodes if not node.inputs or _is_checkpoint(node))
        return {node: number for number, node in enumerate(leaves)}

    def change_since(self, earlier: Sequence[tuple[str, str]]) -> str:
        if self.problem:
            return self.problem
        digests = {digest for _, digest in earlier}
        changed = [what for what, digest in self.parts if digest not in digests]
        return f"{changed[0] if changed else 'its code'} has changed"

    def allowances(self) -> dict[str, Allowance]:
        """Each under a name that says which steps it covers."""
        covered: dict[Allowance, list[int]] = {}
        for place, node in enumerate(self.nodes):
            if node.allowance:
                covered.setdefault(node.allowance, []).append(place)
        return {sealed(places): allowance for allowance, places in covered.items()}


def _is_checkpoint(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Checkpoint)


def _version(library: str) -> str:
    """Whether or not the notebook has imported it: an upgrade replaces its first file."""
    module = sys.modules.get(library)
    spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(library)
    return sealed(spec and spec.origin and stamp(spec.origin))


def _of_blobs(blobs: Sequence[Blob]) -> list[bytes]:
    by_id = {blob.id: blob for blob in blobs}
    return sorted({of_blob(blob, by_id) for blob in blobs})


def _describe(value: Any) -> object:
    if isinstance(value, Closure):
        values = value.settings.module_values if isinstance(value, Declared) else {}
        plain = [(name, data and of_pickle(data)) for name, data in values.items()]
        return _of_blobs([*value.blobs, *value.setup]), plain
    if isinstance(value, Step):
        # Slow calls each have their own generators, and so draw other numbers.
        draws = (
            value.calls and isinstance(value.function, Declared) and value.function.settings.draws
        )
        return value.kind, value.task_class, bool(draws), _describe(value.function)
    if isinstance(value, Struct):
        fields = structs.asdict(value)
        fields.pop("id", None)  # drawn at random
        if any(op.closures_in([value])):
            fields.pop("label", None)  # it has the function's name
        return type(value).__name__, [_describe(each) for each in fields.values()]
    if value is None or isinstance(value, int | str):
        return value
    return of_pickle(pickle.dumps(value))


class Inputs:
    """For each task of a stage, a fingerprint of all the input that it is made from."""

    def __init__(self, last: SealedStage, sources: dict[object, int], contents: Contents) -> None:
        self._sources, self._contents = sources, contents
        self.problem = ""
        self.files: set[str] = set()
        self._keys: dict[SealedStage, list[str]] = {}
        for stage in inputs_first(last, SealedStage.inputs, lambda stage: False):
            self._keys[stage] = list(self._of_stage(stage))
        self.keys = list(_told_apart(self._keys[last]))  # two sides of a union may share a source

    def _of_stage(self, stage: SealedStage) -> Iterator[str]:
        """Storing records between two steps, as a cache does, changes no fingerprint."""
        for branch in stage.draft.branches:
            whole = [sealed(self._keys[feed.sealed]) for feed in branch.feeds if feed.wide]
            shuffled = any(feed.wide and feed.part is None for feed in branch.feeds)
            numbered = any(isinstance(operator, op.Number) for operator in branch.operators)
            splits = list(self._of_splits(branch))
            for index in range(len(branch.tasks)):
                parts = [self._keys[feed.sealed][index] for feed in branch.feeds if not feed.wide]
                parts += splits[index : index + 1]
                parts += whole + [f"{index} of {len(branch.tasks)}"] * (shuffled or numbered)
                yield sealed(parts) if len(parts) > 1 else parts[0]

    def _of_splits(self, branch: Branch) -> Iterator[str]:
        """The same file gives other records on another side of a union or a join."""
        if isinstance(branch.head, op.ReadSplit):
            for key in _told_apart(map(self._of_split, branch.tasks)):
                yield sealed((self._sources[branch.source], key))

    def _of_split(self, task: TaskInput) -> str:
        if not task.argument:
            return ""
        split: Split = pickle.loads(task.argument)
        versions = []
        for location, size, version in (file.identity for file in split.files):
            self.files.add(location)
            if isinstance(version, int):
                versions.append(self._contents.of(location, f"{size} {version}"))
            else:
                versions.append(version or new_id())
                if not version:
                    self.problem = f"the server of {task.label} does not say when it changes"
        bare = dataclasses.replace(split, label="").identity()
        return sealed((of_pickle(pickle.dumps(bare)), versions))


def _told_apart(keys: Iterable[str]) -> Iterator[str]:
    """Each with the number of equal ones before it."""
    seen: Counter[str] = Counter()
    for key in keys:
        yield f"{key} {seen[key]}"
        seen[key] += 1
