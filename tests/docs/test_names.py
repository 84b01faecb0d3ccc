"""The pages about the code name only files and definitions that exist."""

import ast
import re

import pytest

from tests.docs.pages import BLOCK, ROOT

REFERENCE = re.compile(r"(?P<path>(?:\w+/)+(?:\w+\.py)?)(?::(?P<name>[\w.]+))?")
NAME = re.compile(r"[A-Za-z_][\w.]*")


def code_spans(page):
    prose = BLOCK.sub("", (ROOT / page).read_text(encoding="utf-8"))
    return re.findall(r"`([^`]+)`", prose)


def references(page):
    """Each `folder/`, `folder/file.py` and `folder/file.py:name`, with the place that it means."""
    for match in filter(None, map(REFERENCE.fullmatch, code_spans(page))):
        in_package = ROOT / "nbmapreduce" / match["path"]
        yield match, in_package if in_package.exists() else ROOT / match["path"]


def defined_in(path):
    """Top-level names, and methods both with and without their class's name."""
    names = set()
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ClassDef):
            methods = [each.name for each in node.body if isinstance(each, ast.FunctionDef)]
            names |= {node.name, *methods, *(f"{node.name}.{method}" for method in methods)}
        elif isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names |= set(map(ast.unparse, getattr(node, "targets", None) or [node.target]))
    return names


@pytest.mark.parametrize("page", ["docs/tour.md", "docs/architecture.md", "CONTRIBUTING.md"])
def test_files_exist_and_define_what_the_page_says(page):
    found = list(references(page))
    stale = [
        match[0]
        for match, path in found
        if not path.exists() or (match["name"] and match["name"] not in defined_in(path))
    ]
    assert found
    assert stale == []


def test_the_tours_other_names_are_defined_in_its_files():
    files = [path for _, path in references("docs/tour.md") if path.is_file()]
    names = set(filter(NAME.fullmatch, code_spans("docs/tour.md")))
    stale = sorted(names.difference(*map(defined_in, files)))
    assert len(names) > 10
    assert stale == []
