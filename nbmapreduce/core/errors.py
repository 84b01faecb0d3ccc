"""Errors, classified by what the reader can do about them."""


class MapReduceError(Exception):
    """The base of every error that nbmapreduce raises."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of the framework's frames.
        return [f"{type(self).__name__}: {self}"]


def told_briefly(interrupt: KeyboardInterrupt, text: str) -> KeyboardInterrupt:
    """Have IPython show one line for an interrupt, in place of the frames that were waiting."""
    vars(interrupt)["_render_traceback_"] = lambda: [f"KeyboardInterrupt: {text}"]
    return interrupt


class UsageError(MapReduceError, ValueError):
    """A call, flag or function that cannot work as written."""


class InputError(MapReduceError):
    """An input that is missing, changed, ambiguous or unreadable."""


class OutputError(MapReduceError):
    """An output that cannot be written."""


class StoreError(MapReduceError):
    """A tag, chunk or store that is missing, damaged or of a newer format."""


class ClusterError(MapReduceError):
    """A cluster that cannot be started, reached or asked for this."""


class JobError(MapReduceError):
    """A failed job. Its `__cause__` is the user's exception, where that can travel."""


class JobCancelled(JobError):
    """A job that was stopped by `cancel()` or a timeout."""


class MapReduceWarning(UserWarning):
    """Something that probably does not do what its author meant."""
