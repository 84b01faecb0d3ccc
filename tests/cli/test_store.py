import subprocess
import sys

import pytest
from click.testing import CliRunner

from nbmapreduce.cli.main import main
from tests.storage.helpers import chunk_files, flip_bit


@pytest.fixture
def run(tmp_path):
    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, [*map(str, arguments), "--store", str(tmp_path / "s")])
        assert result.exit_code == status, (result.output, result.exception)
        return result.output if status else result.stdout

    return invoke


def test_put_ls_cat_and_rm(run, tmp_path):
    (tmp_path / "a.txt").write_text("one\n\x1b[1mtwo\n")
    (tmp_path / "b.jsonl").write_text('{"n": null}\n')
    run("put", "x:text", tmp_path / "a.txt")
    assert "3 records in version 2" in run("put", "x:text", tmp_path / "b.jsonl", "--append")
    run("put", "y", tmp_path / "b.jsonl")
    assert run("ls") == "x:text\ny\n" and run("ls", "x:") == "x:text\n"
    assert run("ls", "-l").splitlines()[1].split()[:4] == ["x:text", "2", "records", "3"]
    assert run("cat", "x:text") == "one\n\x1b[1mtwo\n{'n': None}\n"
    assert run("cat", "x:text", "--version", 1, "-n", 1) == "one\n"
    assert run("cat", "y", "--json") == '{"n": null}\n'
    assert "no tag 'z'" in run("rm", "y", "z", status=1) and "y" in run("ls")
    run("rm", "y", "x:text")
    assert run("ls") == "" and "cannot name a tag" in run("cat", "../y", status=1)


def test_put_gives_a_column_one_type_in_all_of_its_csv_files(run, tmp_path):
    (tmp_path / "a.csv").write_text("zip\n01234\n")
    (tmp_path / "b.csv").write_text("zip\n10115\n")
    run("put", "t", tmp_path / "a.csv", tmp_path / "b.csv")  # as a shell passes *.csv
    assert run("cat", "t") == "{'zip': '01234'}\n{'zip': '10115'}\n"


def test_a_mistyped_store_does_not_pass_for_an_empty_one(run):
    for command in ("ls", "fsck", "cat t", "rm t"):
        assert "There is no store at" in run(*command.split(), status=1)


def test_fsck_repairs_and_fails_only_if_a_problem_remains(run, tmp_path):
    (tmp_path / "a.txt").write_text("one\n")
    run("put", "t", tmp_path / "a.txt")
    first, second = chunk_files(tmp_path / "s")
    flip_bit(second)
    assert "damaged on volume 1" in run("fsck", "--no-repair", status=1)
    assert "healthy now" in run("fsck")
    flip_bit(first)
    flip_bit(second)
    assert f"{first.stem} of 't' has no sound copy" in run("fsck", status=1)


def test_commands_that_run_no_job_load_no_arrow(run, tmp_path):
    (tmp_path / "a.txt").write_text("one\n")
    run("put", "t", tmp_path / "a.txt")
    script = """
import sys
from nbmapreduce.cli.main import main
for command in ("ls", "fsck", "rm t"):
    main([*command.split(), "--store", "s"], standalone_mode=False)
print({"pyarrow", "numpy"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.startswith("t\n") and printed.endswith("set()\n")


def test_link_and_info(run, tmp_path):
    (tmp_path / "a.txt").write_text("one\n")
    for tag in "ab":
        run("put", tag, tmp_path / "a.txt")
    assert "no tag 'c'" in run("link", "all", "a", "c", status=1) and run("ls") == "a\nb\n"
    assert run("link", "all", "a", "b") == "all links to a, b.\n"
    assert run("cat", "all") == "one\none\n"
    assert run("link", "all", "a", "--remove") == "all links to b.\n"
    assert "version  2 (kept: 1 to 3)" in run("info", "all", "--version", 2)
    assert "links    b\n" in run("info", "all") and "records  1\n" in run("info", "a")
