"""A user's exception as a message with the source line and the record, and no framework frames."""

import dis
import errno
import inspect
import linecache
import re
import traceback
from itertools import pairwise
from types import CodeType
from typing import Any

from nbmapreduce import closures
from nbmapreduce.core.brief import ON_DISK, brief
from nbmapreduce.core.errors import MapReduceError
from nbmapreduce.core.seams.tasks import Failure
from nbmapreduce.introspect.libraries import PACKAGE_FOLDER

USER_ERRORS = (Exception, SystemExit)
NO_RECORD = object()
SHOWN_FRAMES = 8
_CELL = re.compile(r"ipykernel_\d+[/\\]\d+\.py$|^<ipython-input-")


class StepFailed(Exception):
    """A user's function raised `error`."""

    def __init__(
        self, error: BaseException, label: str, record: object = NO_RECORD, where: str = ""
    ) -> None:
        super().__init__(label)
        self.error = error
        self.giver: object = None  # a function whose result was refused, so that it has no frame
        self.context = [
            f"In {label}" + ("" if record is NO_RECORD else f", on the record {brief(record)}")
        ]
        if where:
            self.context.append(f"From {where}")
        if isinstance(error, StepFailed):  # such as a refusal, raised around the function's call
            self.error, self.giver, self.context = error.error, error.giver, error.context


def set_up(task_class: Any, label: str) -> Any:
    """An instance of a class that the user gave in place of a function."""
    try:
        return task_class()
    except USER_ERRORS as error:
        raise StepFailed(error, f"{label}, while setting up") from None


def original(error: BaseException) -> BaseException:
    """The StopIteration that a generator turned into a RuntimeError, or else the error itself."""
    stop = error.__cause__
    return stop if type(error) is RuntimeError and isinstance(stop, StopIteration) else error


def headline(error: BaseException) -> str:
    if isinstance(error, MapReduceError):
        return str(error)
    text = traceback.format_exception_only(error)
    return "".join(text).strip()[:2000].removeprefix("__main__.")


def describe(raised: BaseException) -> Failure:
    """What the notebook is told of the exception that ended a task."""
    if isinstance(raised, StepFailed):
        error = raised.error
        lines = [headline(error), *raised.context, *_shown(_frames(error) or _exits(raised.giver))]
        if isinstance(error, TypeError) and ON_DISK in raised.context[0]:
            lines.append("These values lie on disk. If a real list is needed, pass list(values).")
        if isinstance(error, StopIteration):
            lines.append(
                "A StopIteration escaped, as from next() on an empty iterator. "
                "Give next() a default."
            )
    elif isinstance(raised, OSError) and raised.errno in (errno.ENOSPC, errno.EDQUOT):
        error = raised
        lines = [
            f"The disk is full: {raised}. Nothing that was saved is lost. Free some space, uncache "
            "what you no longer need, or give mr.start(scratch=...) a folder on a larger disk."
        ]
    elif isinstance(raised, MapReduceError):
        error, lines = raised, [str(raised)]
    else:
        error, lines = raised, [headline(raised), *traceback.format_tb(raised.__traceback__)]
    message = "\n".join(lines).encode(errors="backslashreplace").decode()
    # Running a whole partition again would repeat every call that its functions had made.
    kind = "io" if isinstance(raised, OSError) else "user"
    return Failure(kind, message, closures.dump_exception(error))  # type: ignore[arg-type]


def _is_users(code: CodeType) -> bool:
    return not code.co_filename.startswith((PACKAGE_FOLDER, "<nbmapreduce"))


def _frames(error: BaseException) -> list[tuple[CodeType, int]]:
    frames = traceback.walk_tb(error.__traceback__)
    return [(frame.f_code, line) for frame, line in frames if _is_users(frame.f_code)]


def _exits(function: Any) -> list[tuple[CodeType, int]]:
    """The lines on which a function yields, or else returns something."""
    if not inspect.isroutine(function):
        function = getattr(function, "__call__", None)  # noqa: B004 - a task class, or its instance
    code = getattr(function, "__code__", None)
    if code is None or not _is_users(code):
        return []
    wanted = "YIELD_VALUE" if code.co_flags & inspect.CO_GENERATOR else "RETURN_VALUE"
    lines = {
        each.positions.lineno
        for before, each in pairwise(dis.get_instructions(code))
        if each.opname == wanted and each.positions and before.argrepr != "None"
    }
    return [(code, line) for line in sorted(filter(None, lines))]


def _shown(frames: list[tuple[CodeType, int]]) -> list[str]:
    half = SHOWN_FRAMES // 2
    lines = []
    for code, line in frames if len(frames) <= SHOWN_FRAMES else frames[:half] + frames[-half:]:
        place = "Cell" if _CELL.search(code.co_filename) else f'File "{code.co_filename}"'
        lines.append(f"  {place}, line {line}, in {code.co_name}")
        if source := linecache.getline(code.co_filename, line).strip():
            lines.append(f"    {source}")
    return lines
