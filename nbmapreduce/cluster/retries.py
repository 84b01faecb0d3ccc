"""Whether a failed attempt is worth another."""

from msgspec import Struct
from msgspec.structs import replace

from nbmapreduce.core.seams.tasks import Failure, Suspect

MAX_IO_ERRORS = 3
MAX_CRASHES = 5  # one to turn careful, two to convict a record, and two for bad luck
MAX_LOSSES = 12  # far more than chance explains: the task kills its workers, or is cut off
MAX_SKIPS = 100  # each costs two processes


class Retries(Struct, frozen=True, omit_defaults=True):
    """What has gone wrong with one task so far."""

    io_errors: int = 0
    crashes: int = 0
    losses: int = 0
    careful: bool = False
    suspect: Suspect | None = None
    skip: tuple[Suspect, ...] = ()


def after_failure(history: Retries, failure: Failure) -> tuple[Retries, Failure | None]:
    """The history for the next attempt, and the failure that ends the job if there is none."""
    if failure.kind == "io":
        history = replace(history, io_errors=history.io_errors + 1)
        return history, failure if history.io_errors >= MAX_IO_ERRORS else None
    if failure.kind == "lost":
        history = replace(history, losses=history.losses + 1)
        advice = f"That happened {MAX_LOSSES} times. Check the workers' memory and their network."
        return history, _adding(failure, advice) if history.losses >= MAX_LOSSES else None
    if failure.kind == "crash":
        return _after_crash(history, failure)
    return history, failure


def _after_crash(history: Retries, failure: Failure) -> tuple[Retries, Failure | None]:
    suspect, earlier = failure.suspect, history.suspect
    if suspect and earlier and suspect.position == earlier.position:
        if suspect.skippable and len(history.skip) < MAX_SKIPS:
            return replace(history, crashes=0, suspect=None, skip=(*history.skip, suspect)), None
        advice = "" if suspect.skippable else " skip_bad_records(n) leaves such records out."
        return history, _adding(
            failure,
            f"It died twice in {suspect.where}, on this record:\n    {suspect.record}\n"
            f"Look for a crash in native code, a call to exit, or too little memory.{advice}",
        )
    history = replace(
        history, crashes=history.crashes + 1, careful=True, suspect=suspect or earlier
    )
    if history.crashes < MAX_CRASHES:
        return history, None
    return history, _adding(
        failure,
        f"It died {MAX_CRASHES} times, and no one record was to blame. "
        "Look for too little memory, or a crash in native code.",
    )


def _adding(failure: Failure, text: str) -> Failure:
    return replace(failure, message=f"{failure.message}\n{text}")
