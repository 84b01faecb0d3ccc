"""One round of a job: which of its methods map, combine and reduce."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from nbmapreduce.core.errors import JobError, UsageError

ROLES = ("mapper", "combiner", "reducer")
METHODS = ("mapper_raw", *(role + part for role in ROLES for part in ("", "_init", "_final")))
COMMANDS = tuple(role + part for role in ROLES for part in ("_cmd", "_pre_filter"))

StepFailedException = JobError


class MRStep:
    """Takes `mapper`, `combiner` and `reducer`, each with `_init` and `_final`, and `jobconf`."""

    def __init__(self, *, jobconf: Mapping[str, Any] | None = None, **methods: Any) -> None:
        for name in sorted(methods.keys() - {*METHODS, *COMMANDS}):
            raise TypeError(f"MRStep() got an unexpected keyword argument {name!r}")
        if not methods:
            raise ValueError("Step has no mappers and no reducers")
        self._methods = {name: method for name, method in methods.items() if method}
        for name in sorted(self._methods.keys() & COMMANDS):
            raise UsageError(
                f"{name} is not supported. Write the step in Python, or run the commands with "
                "`nbmapreduce streaming`."
            )
        if {"mapper", "mapper_raw"} <= self._methods.keys():
            raise ValueError("Can't specify both mapper_raw and mapper")
        self.jobconf = dict(jobconf or {})

    def __getitem__(self, name: str) -> Callable[..., Any] | None:
        return self._methods.get(name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MRStep) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"MRStep({', '.join(f'{name}={each!r}' for name, each in self._methods.items())})"

    def has(self, role: str) -> bool:
        return any(name.startswith(role) for name in self._methods)

    def roles(self, is_first: bool) -> list[str]:
        """Those that read and write lines. A missing mapper passes its pairs on."""
        maps = is_first or self.has("mapper") or self.has("combiner")
        return [role for role in ROLES if self.has(role) or (role == "mapper" and maps)]


def needs_java(*arguments: Any, **options: Any) -> NoReturn:
    raise UsageError(
        "A Spark or jar step is not supported. For RDD code, use nbmapreduce.spark by itself."
    )


JarStep = SparkStep = SparkJarStep = SparkScriptStep = needs_java
