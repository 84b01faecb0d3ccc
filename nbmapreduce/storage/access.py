"""How a task gets to the store that the notebook means."""

import dataclasses

from nbmapreduce.core.context import task
from nbmapreduce.core.errors import StoreError
from nbmapreduce.core.seams.stages import Executor
from nbmapreduce.storage.backend import Storage


@dataclasses.dataclass(frozen=True)
class TaskAccess:
    """A folder or URL travels with the task. A cluster's volumes come from the task's host."""

    direct: Storage | None

    @classmethod
    def to(cls, storage: Storage) -> "TaskAccess":
        return cls(storage.for_tasks())

    def storage(self) -> Storage:
        storage: Storage = self.direct or task().host.chunks()
        return storage


def require_shared(storage: Storage, executor: Executor) -> None:
    folder = storage.local_folder()
    if folder is not None and not executor.shares_folder(folder):
        raise StoreError(
            f"The workers cannot see the store at {folder}. Give mr.connect a store= that they "
            "can: a shared folder, or a URL such as s3://bucket/name."
        )
