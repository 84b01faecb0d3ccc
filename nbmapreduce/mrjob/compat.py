"""What a task knows of its job's properties."""

import os
from typing import Any

from nbmapreduce.api.streaming.properties import OLD_NAMES, variable_name


def jobconf_from_env(variable: str, default: Any = None) -> Any:
    """A property such as `mapreduce.map.input.file`, under its present or its older name."""
    return os.environ.get(variable_name(OLD_NAMES.get(variable, variable)), default)
