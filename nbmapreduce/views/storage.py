"""Which worker holds which chunk. The notebook, fsck and the status page share this."""

import time
from collections import Counter

from nbmapreduce.core.sizes import format_size
from nbmapreduce.storage.upkeep.report import Chart, ChunkRow
from nbmapreduce.views.html import View, render
from nbmapreduce.views.text import plural, text_table

ROWS_SHOWN = 24
PROBLEMS_SHOWN = 20
_URGENCY = {"lost": 0, "damaged": 1, "short": 2, "surplus": 3, "healthy": 4}


def _summary(chart: Chart) -> str:
    size = format_size(sum(row.size for row in chart.chunks))
    return f"{plural(chart.tags, 'tag')}, {plural(len(chart.chunks), 'chunk')}, {size}"


def _usage(chart: Chart) -> tuple[Counter[str], Counter[str]]:
    """Chunks and bytes by volume."""
    chunks: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for row in chart.chunks:
        for volume in row.sound + row.damaged:
            chunks[volume] += 1
            sizes[volume] += row.size
    return chunks, sizes


def _shown(chart: Chart) -> list[ChunkRow]:
    """Those in trouble or just repaired, then others; in a fixed order, so that rows stay put."""
    repaired = {repair.chunk for repair in chart.repairs}
    ranked = sorted(chart.chunks, key=lambda r: (_URGENCY[r.condition], r.handle not in repaired))
    chosen = {row.handle for row in ranked[:ROWS_SHOWN]}
    return [row for row in chart.chunks if row.handle in chosen]


def _problems(problems: list[str]) -> list[str]:
    more = len(problems) - PROBLEMS_SHOWN
    return problems[:PROBLEMS_SHOWN] + [f"... and {more:,} more."] * (more > 0)


def render_storage(chart: Chart, title: str = "Storage") -> str:
    chunks, sizes = _usage(chart)
    return render(
        "storage.html",
        title=title,
        chart=chart,
        summary=_summary(chart),
        volumes=sorted(chart.volumes, key=lambda place: (place.rack, place.worker)),
        racks=len({place.rack for place in chart.volumes}),
        rows=_shown(chart),
        chunks=chunks,
        sizes=sizes,
        problems=len(chart.problems),
        other_problems=_problems(chart.manifest_problems),
        repairs=[
            (time.strftime("%H:%M:%S", time.localtime(repair.time)), repair.text)
            for repair in chart.repairs[-PROBLEMS_SHOWN:]
        ],
    )


def storage_text(chart: Chart) -> str:
    chunks, sizes = _usage(chart)
    problems = chart.problems
    verdict = plural(len(problems), "problem") if problems else "healthy"
    rows = [
        (p.name, p.worker or "-", p.state, chunks[p.name], format_size(sizes[p.name]))
        for p in chart.volumes
    ]
    table = text_table(("volume", "worker", "state", "chunks", "size"), rows)
    heading = f"Store at {chart.location}: {_summary(chart)}; {verdict}"
    return "\n".join([heading, table, *_problems(problems)])


class FsckReport(View):
    """The store as fsck found it, and what fsck then repaired."""

    def __init__(self, chart: Chart) -> None:
        self.chart = chart
        self.problems = chart.problems
        self.healthy = not self.problems
        self.lost = [row.handle for row in chart.chunks if row.condition == "lost"]
        self.repairs = [repair.text for repair in chart.repairs]

    def text(self) -> str:
        repairs = [f"Repaired: {text}" for text in _problems(self.repairs)]
        return "\n".join([storage_text(self.chart), *repairs])

    def html(self) -> str:
        return render_storage(self.chart, title="fsck")
