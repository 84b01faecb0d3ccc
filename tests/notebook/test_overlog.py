import base64
import re
from pathlib import Path
from xml.etree import ElementTree

import nbclient
import nbformat
import pytest

import nbmapreduce as mr
from nbmapreduce.notebook.overlog import run_cell
from nbmapreduce.rules.policy import policy_text

DOCS = Path(__file__).parents[2] / "docs"
PATHS = """link(a, b, 1). link(b, c, 2). link(a, c, 5).
path(X, Y, C) :- link(X, Y, C).
path(X, Z, min<C + D>) :- path(X, Y, C), link(Y, Z, D).
"""
ECHO = "event start(@at, to). start(@a, b). ping(@To, From) :- start(@From, To)."


def test_variables_go_in_and_the_result_comes_out():
    names = {"edge": [(1, 2), (2, 3)]}
    run_cell("-i edge -o out  # a remark", "two(X, Z) :- edge(X, Y), edge(Y, Z).", names)
    assert names["out"]["two"] == [(1, 3)]
    assert dict(names["out"]) == {"two": [(1, 3)], "edge": [(1, 2), (2, 3)]}


def test_a_long_table_is_cut_short_and_says_so():
    assert "The first 50 of 1,000 rows" in repr(
        run_cell("", "n(1). n(X + 1) :- n(X), X < 1000.", {})
    )


def test_a_network_is_stepped_one_timestep_at_a_time():
    network = run_cell("--steps 0", ECHO, {})
    assert network["ping"] == []
    assert "a     b   ping('b', 'a')" in repr(network.step())
    assert "+ ping(" in network.step().html()
    assert network["ping"] == [("b", "a")]


def test_text_stays_text_in_tables_and_pictures():
    page = run_cell("", ECHO + 'start(@"<i>", "<script>").', {}).html()
    assert "<script>" not in page and "&lt;script&gt;" in page
    picture = ElementTree.fromstring(base64.b64decode(re.search('base64,([^"]+)', page)[1]))
    assert "<i>" in picture.itertext()


@pytest.mark.parametrize(
    "line, words",
    [
        ("--nope", "usage: %%overlog"),
        ("--steps -1", "not a whole number"),
        ("--steps 1+1", "not a whole number"),
        ("-o a.b", "name of a variable"),
        ("-i missing", "is not defined"),
        ("-o 'open", "not closed"),
        ("--policy --sql", "no other option"),
        ("--tuples 2", "after 2 tuples"),
    ],
)
def test_bad_options(line, words):
    with pytest.raises(mr.MapReduceError, match=words):
        run_cell(line, PATHS, {})


def test_a_cells_own_relation_hides_the_live_one(cluster):
    result = run_cell("", 'job(mine). r(J, count<*>) :- job(J), task_tracker(state: "alive").', {})
    assert result["r"] == [("mine", 2)]
    for shown in (result.text(), result.html()):
        assert "Read from the cluster: task_tracker." in shown


def test_the_textbook_example_gives_its_paths_or_asks_for_links(cluster):
    rules = """path(@From, To, To, Cost) :- link(@From, To, Cost);
    path(@From, End, To, Cost1 + Cost2) :- link(@From, To, Cost1), path(@To, End, NextHop, Cost2);
    """
    paths = run_cell("", f"{rules} link(@a, b, 1); link(@b, c, 2);", {})["path"]
    assert paths == [("a", "b", "b", 1), ("a", "c", "b", 3), ("b", "c", "c", 2)]
    with pytest.raises(mr.MapReduceError, match=r"Nothing defines the relation link. Add facts"):
        run_cell("", rules, {})
    with pytest.raises(mr.MapReduceError, match="Leave out any label before a rule"):
        run_cell("", f"r1 {rules}", {})


def test_every_live_relation_is_known_to_the_magic_and_the_manuals(cluster):
    manuals = "".join(
        (DOCS / f"{name}.md").read_text("utf-8") for name in ("scheduling", "storage")
    )
    for name in cluster.relation_columns():
        assert f"\n| `{name}` |" in manuals
        with mr.inline(), pytest.raises(mr.MapReduceError, match=f"{name} needs a master"):
            run_cell("", f"show {name}.", {})


def test_the_manuals_examples_run(cluster):
    manual = (DOCS / "scheduling.md").read_text(encoding="utf-8")
    examples = re.findall(r"```\n%%overlog(.*?)\n(.*?)```", manual, re.DOTALL)
    assert len(examples) >= 5
    try:
        for line, cell in examples:
            run_cell(line, cell, {})
    finally:
        cluster.set_policy(None)
    assert any(cell in policy_text("hadoop") for _, cell in examples)


def test_in_a_kernel(tmp_path):
    cells = [
        "%load_ext nbmapreduce\nimport nbmapreduce as mr\nseen = []",
        "%%overlog\n" + PATHS,
        "%%overlog --sql\n" + PATHS,
        "%%overlog\nok(1).\nbad(X) :- ok(Y).",
        "%%overlog -o {seen.append(1)}\nok(1).",
        "%%overlog --policy\n" + policy_text("hadoop"),
        "%%overlog\nshow policy.",
        "%%overlog --policy\n# the default",
        "seen",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    resources = {"metadata": {"path": str(tmp_path)}}
    nbclient.NotebookClient(notebook, allow_errors=True, resources=resources).execute()
    table, sql, error, option, installed, live, restored, seen = (
        cell.outputs[-1] for cell in notebook.cells[1:]
    )
    assert "<table" in table.data["text/html"] and "a  c  3" in table.data["text/plain"]
    assert "GROUP BY" in sql.text
    assert "line 3, column 5" in error.evalue and len(error.traceback) == 1
    assert "name of a variable" in option.evalue and seen.data["text/plain"] == "[]"
    assert "your rules" in installed.text and "user" in live.data["text/plain"]
    assert "late.olg" in restored.text
