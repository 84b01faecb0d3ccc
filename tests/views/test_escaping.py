"""Whatever a user wrote is shown as text, in every view."""

import re
from html.parser import HTMLParser

import pytest

import nbmapreduce as mr
from nbmapreduce.core.seams.events import JobEnded
from nbmapreduce.core.seams.tasks import Sample
from nbmapreduce.views.cluster import cluster_html
from nbmapreduce.views.html import Table
from nbmapreduce.views.job import JobView
from nbmapreduce.views.plan import PlanOutline, StageOutline, StepOutline, preview_table
from nbmapreduce.views.status import cluster_list_page
from nbmapreduce.views.trace import Lane, Phase, Trace, TraceRecord
from tests.views.stories import attempt, job

MARKUP = '"><img onerror=x><script>x</script>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags += [tag, *(name for name, _ in attributes)]

    def handle_data(self, data):
        self.text += data


def job_view():
    summary = job(name=MARKUP, stage=MARKUP)
    summary.background = True
    attempt(summary, 0, worker=MARKUP, counters={MARKUP: 1}, samples=[Sample("input", [MARKUP])])
    summary.apply(JobEnded(102.0, "failed", MARKUP))
    return JobView(summary, note=MARKUP).html()


def plan_view():
    stage = StageOutline([MARKUP], [StepOutline(MARKUP, MARKUP, MARKUP)], MARKUP, 1, [MARKUP])
    return PlanOutline([stage], True, preview_table([{MARKUP: MARKUP}])).html()


def trace_views():
    phase = Phase("map", [Lane(MARKUP, [TraceRecord(MARKUP, (MARKUP,))])], MARKUP)
    trace = Trace([phase, phase], MARKUP)
    html, scripts = re.subn(r"<script[^>]*>[^\0]*?</script>", "", trace.html())
    assert scripts == 2 and MARKUP not in trace.html()  # the player's own, and its data
    return html


def cluster_view():
    numbers = dict.fromkeys(["slots", "running", "memory", "pid", "slowdown"], 1)
    return cluster_html(
        "id", MARKUP, [dict.fromkeys(["name", "state", "host", "rack"], MARKUP) | numbers]
    )


def table_view():
    return Table([MARKUP], [[MARKUP]], MARKUP, MARKUP).html()


@pytest.mark.parametrize("view", [job_view, plan_view, trace_views, cluster_view, table_view])
def test_markup_is_shown_as_text(view):
    page = Page(view())
    assert MARKUP in page.text
    assert not {"img", "script", "onerror"} & set(page.tags)


def test_the_list_of_clusters_shows_markup_as_text():
    page = Page(cluster_list_page({MARKUP: MARKUP}))
    assert MARKUP in page.text
    assert "img" not in page.tags


def test_a_record_with_its_own_html_is_shown_as_text(inline):
    from markupsafe import Markup

    cached = mr.from_items([(Markup(MARKUP), Markup(MARKUP))]).cache()
    cached.count()
    page = Page(
        cached._repr_mimebundle_()["text/html"] + mr.last_job()._repr_mimebundle_()["text/html"]
    )
    assert MARKUP in page.text
    assert "img" not in page.tags
