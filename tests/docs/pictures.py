"""Takes the manual's pictures in JupyterLab: `python -m tests.docs.pictures [NAME...]`."""

import re
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.docs.pages import ROOT
from tests.notebook.lab import running_lab

SET_UP = """\
import hashlib, os, shutil, sysconfig, time
from operator import add
from pathlib import Path

os.mkdir("library")  # a copy, so that no picture shows where Python is installed
for path in Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"):
    shutil.copy(path, f"library/{path.stem}.txt")
lines = ["it was the best of times", "it was the worst of times", "it was the age of wisdom"]
cluster = mr.start(workers=2, slots=1)
mr.read_text("library").flat_map(str.split).frequencies().count()
cluster"""
WORD_COUNT = """\
%%mapreduce library/*.txt -r 6 -o counts
def mapper(line):
    for word in line.split():
        if word.isalpha():
            yield word.lower(), 1

def reducer(word, ones):
    yield word, sum(ones)"""
CELLS = {
    "set-up": SET_UP,
    "job": WORD_COUNT,
    "trace": """\
%%mapreduce lines --trace
def mapper(line):
    for word in line.split():
        yield word, 1

def reducer(word, ones):
    yield word, sum(ones)""",
    "profile": """\
def fingerprint(word):
    with memoryview(word.encode()) as data:
        return hashlib.md5(data).hexdigest()[:4]

words = mr.read_text("library").flat_map(str.split)
words.map(fingerprint).map(lambda word: (word, 1)).reduce_by_key(add).count()
mr.last_job().profile()""",
    "slow down": "for worker in cluster.workers: worker.slow(25)\nprint('slow')",
    "running": WORD_COUNT,
    "status": """\
for worker in cluster.workers: worker.slow(1)
def fetch(n):
    if n == 700 and not os.path.exists("crashed"):
        Path("crashed").touch()
        os._exit(3)
    time.sleep(0.002)
    return n % 97, n

job = mr.from_items(range(8000), 16).map(fetch).group_by_key(8).submit()""",
}


def run(lab, name):
    return lab.run(list(CELLS).index(name))


def cell(lab, name):
    return lab.cell(list(CELLS).index(name))


def job(lab, path):
    output = run(lab, "job")
    output.locator(".nbmr-succeeded").get_by_text("Timeline").click()
    cell(lab, "job").screenshot(path=path)


def trace(lab, path):
    output = run(lab, "trace")
    expect(output.locator(".nbmr-succeeded")).to_be_visible()
    for _ in range(3):
        output.get_by_role("button", name="Step").click()
    output.locator("select").select_option(label="'times'")
    output.locator(".nbmr-trace").screenshot(path=path)


def profile(lab, path):
    output = run(lab, "profile")
    output.locator(".jp-OutputArea-executeResult .nbmr-profile").screenshot(path=path)


def running(lab, path):
    expect(run(lab, "slow down")).to_contain_text("slow")
    output = run(lab, "running")
    expect(output.locator(".nbmr-running")).to_contain_text("2/6")
    lab.page.screenshot(path=path, clip=cell(lab, "running").bounding_box())
    expect(output.locator(".nbmr-succeeded")).to_be_visible()


def status(lab, path):
    with lab.context.expect_page() as opened:
        cell(lab, "set-up").get_by_role("link", name="Open the status page").last.click()
    page = opened.value
    page.set_viewport_size({"width": 1100, "height": 900})
    run(lab, "status")
    expect(page.locator(".nbmr-running")).to_contain_text(re.compile(r"(8|9|10)/16"))
    page.screenshot(path=path)
    page.close()


PICTURES = {picture.__name__: picture for picture in (job, trace, profile, running, status)}


def take(lab, names):
    lab.page.set_viewport_size({"width": 1150, "height": 4000})
    lab.write("pictures.ipynb", CELLS.values())
    lab.open("pictures.ipynb")
    lab.command("application:toggle-left-area")
    lab.page.add_style_tag(content=".jp-cell-toolbar { display: none !important }")
    expect(run(lab, "set-up")).to_contain_text("2 workers")
    for name in names:
        PICTURES[name](lab, ROOT / "docs" / "images" / f"{name}.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, running_lab(Path(home)) as lab:
        take(lab, sys.argv[1:] or PICTURES)
