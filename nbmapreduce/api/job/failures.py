"""A failed task as its user meets it: an error to read, and a rerun to debug."""

import pickle
from contextlib import suppress

from msgspec import structs

from nbmapreduce import closures
from nbmapreduce.api.current import current
from nbmapreduce.core.errors import JobError
from nbmapreduce.core.seams.stages import (
    JobSettings,
    Stage,
    TaskFailed,
    new_id,
)


def job_error(failed: TaskFailed) -> JobError:
    error = JobError(failed.failure.message)
    if (cause := failed.__cause__) is not None:
        # It ran in this process, so `%debug` can open in the user's function.
        error.__cause__, error.__traceback__ = cause, cause.__traceback__
    elif failed.failure.exception:
        with suppress(Exception):  # the message has its name and text all the same
            error.__cause__ = closures.load_exception(failed.failure.exception)
    return error


def rerun_here(stage: Stage, task: int, failed: JobSettings) -> None:
    """Run a task in this process, uncompiled, on inputs from the cluster. Raise its error."""
    from nbmapreduce.executors.inline import Inline, KernelHost

    settings = pickle.loads(failed.task_settings)
    as_written = pickle.dumps(structs.replace(settings, compile=False))
    here_job = JobSettings(new_id(), "debug", as_written)
    executor = current()
    session = executor.open(
        JobSettings(new_id(), "debug", failed.task_settings), lambda event: None
    )
    try:
        for link in stage.links:
            session.wait(link.stage, link.sources(task))
        with Inline(getattr(executor, "store_path", None)) as here:
            host = KernelHost(stage, task, session, here)
            _, error = host.run(here_job, 0)
    finally:
        session.close()
        closures.forget_job(here_job.id)
    if error is not None:
        raise error
