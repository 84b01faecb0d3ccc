"""How records enter and leave a job. Files, tags and in-memory items all fit these two ports."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from nbmapreduce.core.seams.stages import Blob, Executor
from nbmapreduce.records.batch import Batch


class JobServices(Protocol):
    """What the running job offers, in the notebook, to a source or a sink."""

    executor: Executor

    def parallel(
        self, name: str, function: Callable[[Any], Any], items: Sequence[Any]
    ) -> list[Any]:
        """Call an importable function on each picklable item, as one stage of tasks."""

    def notice(self, text: str) -> None:
        """Tell the user something, with the job's result."""

    def defer(self, cleanup: Callable[[], None]) -> None:
        """Call `cleanup` when the job ends, however it ends."""


class Reading(Protocol):
    """What the running task offers to a split."""

    # If set, the job touches only these keys of its dict records, so a reader may leave out the
    # others, provided that the same input still raises the same errors.
    fields: frozenset[str] | None
    # True if the next step runs on Arrow, so a reader that can make either form should make that.
    columnar: bool
    # True if the next step is map_batches, so batches that are in memory need not be cut down.
    whole: bool
    # If set, the task stops after so many records, so a larger batch would be read in vain.
    enough: int | None

    @property
    def by_file(self) -> bool:
        """False if nothing will ask which file a record came from. A batch may then hold several
        files, provided that `origin.locate` still names the right one."""

    def advance(self, size: int) -> None:
        """Count bytes of input as read. They add up to about `Split.size`."""

    def bad_record(self, error: Exception, record: object, where: str) -> None:
        """Raise `error`, or count the record as skipped and return."""


def needed_fields(names: list[str], reading: Reading) -> list[str]:
    """Those of a table's columns that its reader must give."""
    # A job that asks for a field that is absent will fail, and should show the whole row.
    if reading.fields is not None and reading.fields <= set(names):
        return [name for name in names if name in reading.fields]
    return names


@dataclasses.dataclass(frozen=True, kw_only=True)
class Split:
    """One task's input. Subclasses add what they need, and travel by plain pickle."""

    label: str
    size: int  # bytes, roughly
    blobs: tuple[Blob, ...] = ()  # travel apart: read them with `task().host.blob(id)`
    setup: tuple[Blob, ...] = ()  # definitions of the notebook classes among its records
    chunks: tuple[str, ...] = ()  # handles of stored chunks, for placement
    paths: tuple[str, ...] = ()  # some local files that it reads, for checks up front

    @property
    def files(self) -> Sequence[Any]:
        """Every `InputFile` that it reads."""
        return ()

    def identity(self) -> object:
        """All that decides its records, besides the contents of its `files`."""
        return self

    def read(self, reading: Reading) -> Iterator[Batch]:
        """Batches of about a megabyte, with `origin` set, and each from one file if `by_file`."""
        raise NotImplementedError


class Source(Protocol):
    """Declared once and immutable. It touches nothing until an action asks for its splits."""

    @property
    def label(self) -> str:
        """Such as "read_text('books/*.txt')"."""

    @property
    def keyed_by_path(self) -> bool:
        """Whether a two-parameter mapper gets the file's path as its key."""

    def splits(self, driver: JobServices) -> Sequence[Split]:
        """In input order. They depend on the input alone, never on the executor."""


class Sink(Protocol):
    """Made for one job. It travels by plain pickle after `begin`."""

    @property
    def label(self) -> str: ...

    @property
    def local_folder(self) -> str | None:
        """A folder that `write` needs. Where workers lack it, `write` runs in the notebook."""

    def begin(self, driver: JobServices, setup: Sequence[Blob]) -> None:
        """Check and prepare. `setup` defines the notebook classes that the records may hold."""

    def write(self, partition: int, attempt_id: str, batches: Iterable[Batch]) -> Any:
        """Write one partition under the attempt's own id, and return a picklable receipt."""

    def commit(self, driver: JobServices, receipts: Sequence[Any]) -> Any:
        """Publish the accepted attempts, given in partition order, as the action's result."""

    def abort(self) -> None:
        """Remove what was written. Called if anything after `begin` fails."""
