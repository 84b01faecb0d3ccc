"""The type variables and aliases with which a record's type is followed through the verbs."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", covariant=True, default=Any)  # so a bare `Dataset` is `Dataset[Any]`
else:
    from typing import TypeVar

    T = TypeVar("T", covariant=True)

U = TypeVar("U")
K = TypeVar("K")
V = TypeVar("V")
W = TypeVar("W")
_In = TypeVar("_In", contravariant=True)
_Out = TypeVar("_Out", covariant=True)


class Task(Protocol[_In, _Out]):
    """An instance of a task class."""

    def __call__(self, record: _In, /) -> _Out: ...


StorageOptions: TypeAlias = Mapping[str, Any] | None
Row: TypeAlias = dict[str, Any]
Columns: TypeAlias = str | Sequence[str]
Key: TypeAlias = Callable[[U], Any] | Columns  # a function of a record, or columns of a dict row
Mapper: TypeAlias = Callable[[V], U] | type[Task[V, U]]
Later: TypeAlias = Coroutine[Any, Any, U]  # what an `async def` function returns
