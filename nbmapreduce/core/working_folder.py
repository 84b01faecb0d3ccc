"""The working folder, against which paths are fixed when they are declared."""

import os

from nbmapreduce.core.errors import UsageError


def working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise UsageError(
            "The working folder has been deleted. Move to one that exists, with os.chdir or %cd."
        ) from None
