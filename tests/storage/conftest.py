import pytest

import nbmapreduce as mr


@pytest.fixture
def folder(tmp_path):
    """A store that does not exist yet, used directly by the current executor."""
    with mr.inline(tmp_path / "store"):
        yield tmp_path / "store"
