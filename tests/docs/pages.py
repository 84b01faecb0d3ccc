"""Finds the examples in the README and the manual. CONTRIBUTING.md says how to write one."""

import dataclasses
import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(
    r"(?:<!-- (?P<note>given|not run):(?P<detail>(?:(?!-->).)*)-->\s*)?"
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<source>.*?)^(?P=indent)```",
    re.DOTALL | re.MULTILINE,
)


@dataclasses.dataclass
class Example:
    line: int
    kind: str  # "cell", "doctest" or "shell"
    source: str
    given: str  # a cell to run first, which readers do not see
    runs: bool


def examples_in(text):
    for block in BLOCK.finditer(text):
        source = textwrap.dedent(block["source"])
        if kind := kind_of(block["language"], source):
            yield Example(
                line=text.count("\n", 0, block.start("language")) + 1,
                kind=kind,
                source=source,
                given=textwrap.dedent(block["detail"]) if block["note"] == "given" else "",
                runs=block["note"] != "not run",
            )


def kind_of(language, source):
    if source.startswith(">>>"):
        return "doctest"
    if language == "python" or source.startswith("%"):
        return "cell"
    return "shell" if language == "sh" else None


def pages(root=ROOT):
    """The examples of each page that has any."""
    paths = [root / "README.md", *sorted((root / "docs").rglob("*.md"))]
    found = {
        path.relative_to(root).as_posix(): list(examples_in(path.read_text(encoding="utf-8")))
        for path in paths
    }
    return {name: examples for name, examples in found.items() if examples}
