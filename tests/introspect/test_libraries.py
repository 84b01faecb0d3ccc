"""Which code counts as a library's."""

import json
import os

import numpy as np
import pytest

import nbmapreduce as mr
from nbmapreduce.introspect.libraries import is_library_file


@pytest.mark.parametrize(
    "path", [json.__file__, np.__file__, mr.__file__, os.path.join.__code__.co_filename]
)
def test_python_its_packages_and_nbmapreduce_are_libraries(path):
    assert is_library_file(path)


def test_the_users_files_and_cells_are_not(tmp_path, monkeypatch):
    assert not is_library_file(str(tmp_path / "my-site-packages-notes" / "helpers.py"))
    monkeypatch.chdir(os.path.dirname(json.__file__))
    assert not is_library_file("<a cell that was run among libraries>")
