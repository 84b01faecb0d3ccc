import re
from pathlib import Path

import nbmapreduce as mr


def test_a_dataset_shows_only_what_the_manual_describes():
    pages = (Path(__file__).parents[3] / "docs").glob("*.md")
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    shown = [name for name in dir(mr.from_items([])) if not name.startswith("_")]
    assert [name for name in shown if not re.search(rf"[`.]{name}[`(]", manual)] == []
