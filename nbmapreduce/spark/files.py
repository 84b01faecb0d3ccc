"""`SparkFiles`: copies of the files given to `addFile`, in a folder that tasks know."""

import atexit
import functools
import os
import shutil
import tempfile

from nbmapreduce.core.errors import InputError, UsageError
from nbmapreduce.formats.files.paths import PathName, path_text

FOLDER_VARIABLE = "SPARK_FILES_DIR"  # the notebook's environment goes with each job


class SparkFiles:
    @classmethod
    def get(cls, filename: str) -> str:
        """The path of a file that was added."""
        return os.path.join(cls.getRootDirectory(), filename)

    @classmethod
    def getRootDirectory(cls) -> str:
        if FOLDER_VARIABLE not in os.environ:
            raise UsageError("No file has been added. Call sc.addFile(path) first.")
        return os.environ[FOLDER_VARIABLE]


def add(path: PathName, recursive: bool) -> str:
    """Returns the path of the copy."""
    source = path_text(path)
    if not (os.path.isfile(source) or (recursive and os.path.isdir(source))):
        raise InputError(
            f"addFile takes a local file, or with recursive=True a folder, and {source!r} is not."
        )
    os.environ[FOLDER_VARIABLE] = _folder()
    copy = SparkFiles.get(os.path.basename(os.path.normpath(source)))
    if os.path.isdir(source):
        return shutil.copytree(source, copy, dirs_exist_ok=True)
    return shutil.copy(source, copy)


@functools.cache
def _folder() -> str:
    folder = tempfile.mkdtemp(prefix="nbmapreduce-files-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
