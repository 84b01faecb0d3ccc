"""One attempt at one task. The same code runs under every executor, and knows none of them."""

import gc
import io
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any

from nbmapreduce import closures
from nbmapreduce.closures.scope import TaskScope
from nbmapreduce.core import hooks
from nbmapreduce.core.context import running_task
from nbmapreduce.core.effects import confined
from nbmapreduce.core.seams.tasks import Failure, InputLost, Report, TaskHost, TaskSpec
from nbmapreduce.plan.operators import Pipeline, StageProgram, TaskSettings, closures_in
from nbmapreduce.records import pickling
from nbmapreduce.records.lazy_pandas import defer_pandas
from nbmapreduce.runtime.output import write_output
from nbmapreduce.runtime.pipeline import records_of
from nbmapreduce.runtime.reporting import printing
from nbmapreduce.runtime.reporting.failures import StepFailed, describe
from nbmapreduce.runtime.watchdog import calls_limited_to
from nbmapreduce.runtime.workspace import Interrupted, Workspace
from nbmapreduce.settings import process
from nbmapreduce.settings.step import Declared, StepSettings, module_values

# Batches are many small containers that die together, so frequent collections find nothing.
GC_ALLOCATIONS = 500_000


def warm_up() -> None:
    """Prepare a process that does nothing but run tasks."""
    defer_pandas()
    gc.freeze()  # the modules are here to stay, so collections need not walk them
    gc.set_threshold(GC_ALLOCATIONS)


def run_task(spec: TaskSpec, host: TaskHost) -> Report:
    """Read, compute and write. The host supplies the inputs and stores the output.

    A user's error comes back in the report: this raises only what the host raises.
    """
    return attempt(spec, host, in_kernel=False)[0]


def attempt(spec: TaskSpec, host: TaskHost, in_kernel: bool) -> tuple[Report, BaseException | None]:
    """The report, and the exception behind its failure with the traceback intact.

    `in_kernel` leaves the standard streams to the debugger.
    """
    workspace, raised = _execute(spec, host, in_kernel, project=True)
    if isinstance(raised, StepFailed) and workspace.projected and not workspace.waits:
        # Read again with every field, so that the error shows the record as the user knows it.
        # That ends where it would repeat a write or a request.
        with confined() as confinement:
            _, again = _execute(spec, host, in_kernel, project=False, muted=True)
            raised = again if isinstance(again, StepFailed) and not confinement.blocked else raised
    report = workspace.finish()
    if isinstance(raised, InputLost):
        message = f"The output of task {raised.task} of an earlier stage is gone."
        report.failure = Failure("lost", message, lost=(raised.stage, raised.task))
    elif raised is not None:
        report.failure = describe(raised)
    return report, raised.error if isinstance(raised, StepFailed) else raised


class _ProgramUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Going through the import system for each class would take most of the time."""
        is_ours = module.startswith("nbmapreduce.") and "." not in name
        return _ours(module, name) if is_ours else super().find_class(module, name)


@cache
def _ours(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


@lru_cache(maxsize=16)
def _unpickled(data: bytes) -> object:
    return _ProgramUnpickler(io.BytesIO(data)).load()


def _execute(
    spec: TaskSpec, host: TaskHost, in_kernel: bool, project: bool, muted: bool = False
) -> tuple[Workspace, Exception | None]:
    """Make the process look like the notebook's, and run the task's program in it."""
    program, settings = _unpickled(host.blob(spec.program)), _unpickled(spec.settings)
    assert isinstance(program, StageProgram) and isinstance(settings, TaskSettings)
    workspace = Workspace(spec, host, program.pipeline_of(spec.index), settings)
    workspace.prints.muted = muted
    steps = _settings_of_steps(workspace.pipeline, program)
    workspace.has_instances = bool(program.setup) or any(step.holds_original for step in steps)
    if host.owns_process:
        with suppress(OSError):  # another host need not have the notebook's folder
            os.chdir(settings.folder)
    notebook = settings.notebook.of_stage(spec.stage)
    capture = printing.captured(workspace.prints, host.owns_process, settings.log_level)
    seconds = settings.call_seconds
    token = running_task.set(workspace.context)
    try:
        with (
            nullcontext() if seconds is None else calls_limited_to(seconds),
            process.applied(spec.job, notebook, module_values(steps), host.owns_process),
            hooks.watched(host.scratch, workspace.report, workspace.context, host.owns_process),
            workspace.draws.routed(),
            nullcontext() if in_kernel else capture,
            _captured_values(workspace, program),
        ):
            # The task itself: writing pulls each batch through the reader and every operator.
            batches = records_of(workspace, program.writer, project)
            write_output(workspace, program.writer, batches)
            for name, total in workspace.context.accumulated.items():
                workspace.report.accumulated[name] = pickling.dumps(total)
    except Interrupted as interrupted:
        raise interrupted.__cause__ or interrupted from None
    except Exception as error:
        return workspace, error
    finally:
        running_task.reset(token)
        workspace.detach()
    return workspace, None


@contextmanager
def _captured_values(workspace: Workspace, program: StageProgram) -> Iterator[None]:
    """Install the user's classes and modules, and afterwards check what the task has changed."""
    if workspace.waits:
        from nbmapreduce.runtime.calls.overlap import joined

        with joined(workspace, partial(_scope, workspace, program)):
            yield
        return
    with _scope(workspace, program) as scope:
        yield
        recorders = workspace.recorders
        workspace.report.warnings += closures.check_state(scope, recorders, workspace.unobserved)


@contextmanager
def _scope(workspace: Workspace, program: StageProgram) -> Iterator[TaskScope]:
    spec, settings = workspace.spec, workspace.settings
    notebook = settings.notebook.of_stage(spec.stage)
    with closures.task_scope(spec.job, settings.process == closures.PROCESS) as scope:
        own = notebook._replace(earlier={}) if notebook.earlier else notebook
        scope.settings = settings.folder, own
        closures.install(program.setup, workspace.host.blob)
        yield scope


def _settings_of_steps(pipeline: Pipeline, program: StageProgram) -> list[StepSettings]:
    functions = closures_in([pipeline.head, *pipeline.operators, program.writer])
    return [function.settings for function in functions if isinstance(function, Declared)]
