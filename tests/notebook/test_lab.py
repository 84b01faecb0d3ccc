"""JupyterLab in Chromium, used as a person would."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

from tests.notebook.lab import CHROMIUM, running_lab

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")

CELLS = {
    "set-up": """\
import os, time
lines = mr.from_items([f"line {n}" for n in range(3000)], partitions=1)
def slowly(line, gate="a"):
    while not os.path.exists(f"{gate}{int(line.split()[1]) // 1000}"):
        time.sleep(0.01)
    time.sleep(0.0005)
    return line, 1
cluster = mr.start(workers=2, slots=1)
cluster""",
    "slow": "lines.map(slowly).group_by_key().count()",
    "quick": "mr.from_items(range(10)).sum()",
    "plain": "6 * 7",
    "markup": """\
records = ['<img src=x onerror="window.ran=1">', "<script>window.ran=1</script>", "$5 or $6"]
get_ipython().run_cell_magic("map", "records", "def mapper(r): yield r, 1")
display({"text/markdown": "$x$"}, raw=True)""",
    "trace": """\
def mapper(line):
    for word in line.split():
        yield word, 1
def reducer(word, ones):
    yield word, sum(ones)
mr.from_items(["to be", "or " * 70 + "not", "to be"], 3).map_reduce(
    mapper, reducer, partitions=2
).trace()""",
    "background": "jobs = [lines.map(lambda s: slowly(s, 'b')).submit() for _ in range(2)]",
    "submit": """\
gate = f"c{len(cluster.relation('job'))}-"
job = lines.map(lambda s: slowly(s, gate)).submit()
job""",
    "finish": "for n in range(3): open(f'{gate}{n}', 'w').close()",
    "wait": "job.result()",
    "kill": "cluster.master.kill()",
    "status": "%mr status",
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as running:
        running.write("tour.ipynb", CELLS.values())
        running.open("tour.ipynb")
        expect(run(running, "set-up")).to_contain_text("2 workers")
        yield running


def run(lab, name):
    return lab.run(list(CELLS).index(name))


def let_the_bar_move(lab, output, gate):
    """Each file lets the slow job through another third of its records."""
    bar = output.locator(".nbmr-bar > div").first
    before = bar.get_attribute("style")
    (lab.folder / gate).touch()
    expect(bar).not_to_have_attribute("style", before)


def test_lab_opens_on_the_first_lesson(lab):
    assert "/lab/tree/01-word-count.ipynb" in lab.context.request.get(lab.url).url
    assert lab.context.request.get(f"{lab.url}api/contents/01-word-count.ipynb").ok


def test_the_bar_moves_samples_come_early_and_cancel_stops_the_job(lab):
    output = run(lab, "slow")
    running = output.locator(".nbmr-running")
    expect(running.locator(".nbmr-samples")).to_contain_text("'line 0'")
    let_the_bar_move(lab, output, "a0")
    let_the_bar_move(lab, output, "a1")
    expect(running.locator(".nbmr-samples")).to_contain_text("('line 0', 1)")
    expect(running).to_contain_text("0/1")  # all of that was within one task
    output.get_by_role("button", name="Cancel").click()
    expect(output).to_contain_text("KeyboardInterrupt: The job was cancelled.")
    expect(output.locator(".nbmr-cancelled")).to_be_visible()
    expect(output.locator(".jupyter-widgets")).to_have_count(0)
    expect(run(lab, "quick")).to_have_text(re.compile(r"45\s*$"))


def test_submitted_jobs_update_while_other_cells_run_and_are_cancelled_together(lab):
    output = run(lab, "background")
    expect(output.locator(".nbmr-running")).to_be_visible()
    expect(run(lab, "plain")).to_contain_text("42")
    let_the_bar_move(lab, output, "b0")
    output.get_by_role("button", name="Cancel").click()
    expect(output.locator(".nbmr-cancelled")).to_contain_text("2 cancelled")


def test_cancel_stops_a_job_that_a_cell_waits_for(lab):
    output = run(lab, "submit")
    expect(output.locator(".nbmr-running")).to_have_count(1)
    waiting = run(lab, "wait")
    output.locator(".nbmr-interrupt").get_by_role("button", name="Cancel").click()
    expect(waiting).to_contain_text("KeyboardInterrupt: Stopped waiting")
    expect(output.locator(".nbmr-cancelled")).to_be_visible()
    expect(output.locator(".nbmr-job")).to_have_count(1)


def test_a_view_links_to_its_page_both_show_the_masters_death_and_it_outlives_a_reload(lab):
    output = run(lab, "submit")
    with lab.context.expect_page() as opened:
        output.get_by_role("link", name="Open the status page").click(delay=500)  # past a redraw
    status = opened.value
    expect(status.locator(".nbmr-running")).to_contain_text("map(<lambda>)")
    lab.page.bring_to_front()
    run(lab, "kill")
    expect(output.locator(".nbmr-running")).to_contain_text("The master was lost")
    status.bring_to_front()
    expect(status.locator("main")).to_contain_text("The master was lost 1 time.")
    expect(status.locator(".nbmr-running")).to_contain_text("The master was lost")
    status.close()

    lab.save()
    lab.open("tour.ipynb")
    expect(output.locator(".nbmr-running")).to_be_visible()
    run(lab, "finish")
    expect(output.locator(".nbmr-succeeded")).to_contain_text("3,000")
    expect(output.get_by_role("link", name="Status page")).to_be_visible()
    expect(output.get_by_role("button", name="Cancel")).to_have_count(0)
    expect(run(lab, "status").get_by_role("link", name="Open the status page")).to_be_visible()


def test_the_player_steps_plays_and_follows_a_key(lab):
    output = run(lab, "trace")
    step = output.locator(".nbmr-step")
    expect(step).to_have_text("split")
    for button, phase in [("Step", "map"), ("Step", "partition"), ("Back", "map")]:
        output.get_by_role("button", name=button).click()
        expect(step).to_have_text(phase)
    output.locator("select").select_option(label="'be'")
    way = output.locator(".nbmr-path")
    expect(way).to_contain_text("★ 'to be'")
    expect(way).to_contain_text("★ ('be', 2)")
    expect(way).not_to_contain_text("not")
    output.locator("select").select_option(label="'not'")  # the 71st record of its task
    expect(
        output.locator(".nbmr-player > :not(.nbmr-path)").get_by_text("★ ('not', 1)")
    ).to_be_visible()
    output.get_by_role("button", name="Play").click()
    expect(step).not_to_have_text("map")


def test_a_saved_trace_plays_again_without_its_kernel(lab):
    expect(run(lab, "trace").locator(".nbmr-step")).to_be_visible()
    lab.save()
    saved = nbformat.read(lab.folder / "tour.ipynb", as_version=4)
    saved.cells = [saved.cells[list(CELLS).index("trace")]]
    lab.store("reopened.ipynb", saved)
    panel = lab.page.evaluate(
        "arguments => jupyterapp.commands.execute('docmanager:open', arguments).then(w => w.id)",
        {"path": "reopened.ipynb", "kernelPreference": {"shouldStart": False}},
    )
    reopened = lab.page.locator(f"#{panel}")
    reopened.get_by_role("button", name="Step").click()
    expect(reopened.locator(".nbmr-step")).to_have_text("map")
    expect(reopened).not_to_contain_text("Error")
    lab.page.evaluate("jupyterapp.shell.currentWidget.dispose()")


def test_nothing_is_cut_off_in_a_narrow_window(lab):
    size = lab.page.viewport_size
    running, trace = run(lab, "submit"), run(lab, "trace")
    lab.command("application:toggle-left-area")
    lab.page.set_viewport_size({"width": 520, "height": size["height"]})
    for output, last in ((running, running.get_by_text("Time")), (trace, trace.locator("select"))):
        output.scroll_into_view_if_needed()
        expect(last).to_be_in_viewport(ratio=0.99)
    lab.page.set_viewport_size(size)
    running.get_by_role("button", name="Cancel").click()
    expect(running.locator(".nbmr-cancelled")).to_be_visible()


def test_the_status_page_opens_through_the_extension_and_only_with_the_login(lab):
    with lab.context.expect_page() as opened:
        lab.cell(0).get_by_role("link", name="Open the status page").click()
    status = opened.value
    expect(status.locator("h1")).to_contain_text("2 workers")
    address, listing = status.url, f"{lab.url}nbmapreduce/"
    assert address.startswith(listing)
    jobs = status.locator("a[href^='?job=']")
    before = jobs.count()
    run(lab, "quick")
    expect(jobs).to_have_count(before + 1)  # without a reload
    status.get_by_role("link", name="task_attempt").click()
    frame, rows = status.locator("div:has(> table)"), status.locator("tr")
    frame.evaluate("frame => frame.scrollLeft = 50")
    before = rows.count()
    run(lab, "quick")
    expect(rows).not_to_have_count(before)
    assert frame.evaluate("frame => frame.scrollLeft") == 50
    status.goto(listing)
    expect(status.locator(f"a[href='{address.removeprefix(listing)}']")).to_have_text("tour.ipynb")
    assert status.goto(f"{listing}unregistered/").status == 404
    expect(status.locator("main")).to_contain_text("That cluster has stopped")
    status.get_by_role("link", name="tour.ipynb").click()
    expect(status).to_have_url(address)
    status.close()

    stranger = lab.browser.new_context().request
    for url in (address, listing):
        answer = stranger.get(url, max_redirects=0)
        assert answer.status == 302
        assert "/login" in answer.headers["location"]


def test_a_saved_notebook_reopens_untrusted_with_its_summary_and_markup_as_text(lab):
    index = list(CELLS).index("markup")

    def check():
        view = lab.cell(index).locator(".nbmr-succeeded")
        expect(view).to_contain_text("<script>window.ran=1</script>")
        # Markdown is typeset by now, so the records would have been too.
        expect(lab.cell(index).locator(".jp-RenderedMarkdown mjx-container")).to_be_visible()
        expect(view.locator("img, script, mjx-container")).to_have_count(0)
        assert view.locator(".nbmr-bar > div").first.bounding_box()["width"] > 50
        assert lab.page.evaluate("window.ran") is None

    expect(run(lab, "trace").locator(".nbmr-step")).to_be_visible()
    run(lab, "markup")
    check()
    lab.save()
    saved = nbformat.read(lab.folder / "tour.ipynb", as_version=4)
    saved.cells[0].source += "\n"  # so that its signature no longer matches
    nbformat.write(saved, lab.folder / "received.ipynb")
    lab.open("received.ipynb")
    assert not lab.page.evaluate(
        "i => jupyterapp.shell.currentWidget.model.cells.get(i).trusted", index
    )
    check()
    trace = lab.cell(list(CELLS).index("trace"))
    expect(trace.get_by_text("('be', 2)")).to_be_visible()  # every phase, and no script's text
    expect(trace).not_to_contain_text("querySelector")

    lab.command("notebook:clear-all-cell-outputs")
    # Here JupyterLab asks before it lets the Cancel button interrupt the kernel.
    lab.page.add_locator_handler(
        lab.page.get_by_role("button", name="Run Once"), lambda b: b.click()
    )
    run(lab, "set-up")
    output = run(lab, "slow")
    output.get_by_role("button", name="Cancel").click()
    expect(output).to_contain_text("KeyboardInterrupt")
    expect(output.locator(".nbmr-cancelled")).to_be_visible()
