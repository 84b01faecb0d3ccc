"""How a job ended, in the one word that its driver and its executor both report."""

from typing import Literal

from nbmapreduce.core.errors import JobCancelled

EndState = Literal["succeeded", "failed", "cancelled"]


def end_state(error: BaseException | None) -> EndState:
    if error is None:
        return "succeeded"
    return "cancelled" if isinstance(error, JobCancelled | KeyboardInterrupt) else "failed"
