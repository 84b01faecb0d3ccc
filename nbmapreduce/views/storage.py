"""Which worker holds which chunk. The notebook, fsck and the status page share this."""

from collections import Counter

from nbmapreduce.core.sizes import format_size
from nbmapreduce.storage.status import ChunkRow, StoreStatus
from nbmapreduce.views.html import View, render
from nbmapreduce.views.text import format_clock, plural, text_table

ROWS_SHOWN = 24
PROBLEMS_SHOWN = 20
_URGENCY = {"lost": 0, "damaged": 1, "short": 2, "surplus": 3, "healthy": 4}


def _summary(status: StoreStatus) -> str:
    size = format_size(sum(row.size for row in status.chunks))
    return f"{plural(status.tags, 'tag')}, {plural(len(status.chunks), 'chunk')}, {size}"


def _usage(status: StoreStatus) -> tuple[Counter[str], Counter[str]]:
    """Chunks and bytes by volume."""
    chunks: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for row in status.chunks:
        for volume in row.sound + row.damaged:
            chunks[volume] += 1
            sizes[volume] += row.size
    return chunks, sizes


def _shown(status: StoreStatus) -> list[ChunkRow]:
    """Those in trouble or just repaired, then some of each tag, the latest tags first.

    They come in a fixed order, so that rows stay put.
    """
    repaired = {repair.chunk for repair in status.repairs}
    earlier: Counter[str] = Counter()
    ranks = {}
    for row in status.chunks:
        untouched = row.handle not in repaired
        ranks[row.handle] = (_URGENCY[row.condition], untouched, earlier[row.tag], -row.saved)
        earlier[row.tag] += 1
    ranked = sorted(status.chunks, key=lambda row: ranks[row.handle])
    chosen = {row.handle for row in ranked[:ROWS_SHOWN]}
    return [row for row in status.chunks if row.handle in chosen]


def _problems(problems: list[str]) -> list[str]:
    more = len(problems) - PROBLEMS_SHOWN
    return problems[:PROBLEMS_SHOWN] + [f"... and {more:,} more."] * (more > 0)


def render_storage(status: StoreStatus, title: str = "Storage", outdated: str = "") -> str:
    """`outdated` says why a live view is no longer current. It takes the verdict's place."""
    chunks, sizes = _usage(status)
    return render(
        "storage.html",
        title=title,
        outdated=outdated,
        status=status,
        summary=_summary(status),
        volumes=sorted(status.volumes, key=lambda info: (info.rack, info.worker)),
        racks=len({info.rack for info in status.volumes}),
        rows=_shown(status),
        chunks=chunks,
        sizes=sizes,
        problems=len(status.problems),
        other_problems=_problems(status.manifest_problems),
        repairs=[
            (format_clock(repair.time), repair.text) for repair in status.repairs[-PROBLEMS_SHOWN:]
        ],
    )


def storage_text(status: StoreStatus) -> str:
    chunks, sizes = _usage(status)
    problems = status.problems
    verdict = plural(len(problems), "problem") if problems else "healthy"
    rows = [
        (p.name, p.worker or "-", p.state, chunks[p.name], format_size(sizes[p.name]))
        for p in status.volumes
    ]
    table = text_table(("volume", "worker", "state", "chunks", "size"), rows)
    heading = f"Store at {status.location}: {_summary(status)}; {verdict}"
    return "\n".join([heading, table, *_problems(problems)])


class StorageView(View):
    def __init__(self, status: StoreStatus) -> None:
        self.status = status

    def text(self) -> str:
        return storage_text(self.status)

    def html(self) -> str:
        return render_storage(self.status)


class FsckReport(View):
    """The store as fsck found it, and what fsck then repaired."""

    def __init__(self, status: StoreStatus) -> None:
        self.status = status
        self.problems = status.problems
        self.healthy = not self.problems
        self.lost = [row.handle for row in status.chunks if row.condition == "lost"]
        self.repairs = [repair.text for repair in status.repairs]

    def text(self) -> str:
        repairs = [f"Repaired: {text}" for text in _problems(self.repairs)]
        return "\n".join([storage_text(self.status), *repairs])

    def html(self) -> str:
        return render_storage(self.status, title="fsck")
