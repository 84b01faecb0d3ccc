"""What `%%overlog` shows: tables, or a network of nodes one timestep at a time."""

import base64
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nbmapreduce.core.brief import brief
from nbmapreduce.rules.engine import Timestep
from nbmapreduce.rules.functions import order
from nbmapreduce.rules.network import Network
from nbmapreduce.rules.relations import CLOCK
from nbmapreduce.rules.syntax import Row, Value
from nbmapreduce.views.html import Table, View, render
from nbmapreduce.views.text import plural, shorten

SHOWN_ROWS = 50
SHOWN_ROWS_PER_STEP = 20
SHOWN_STEPS = 30
DRAWN_NODES = 12  # a circle of more cannot be read

_WIDTH, _HEIGHT, _NODE_RADIUS = 260, 200, 22


def _table(title: str, columns: Sequence[str], rows: Sequence[Row], most: int) -> Table:
    def cell(value: Value) -> Value:
        return "null" if value is None else shorten(value, 80) if isinstance(value, str) else value

    note = (
        f"The first {most} of {len(rows):,} rows" if len(rows) > most else plural(len(rows), "row")
    )
    return Table(columns, ([cell(value) for value in row] for row in rows[:most]), title, note)


def _header(network: Network, name: str) -> list[str]:
    relation = network.program.relations[name]
    return ["@" * (i == relation.location) + column for i, column in enumerate(relation.columns)]


def _tuple_text(relation: str, row: Row) -> str:
    return f"{relation}({', '.join(map(brief, row))})"


class _Arrow(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float


class StepView(View):
    """One timestep: what changed at each node, and the messages that left."""

    def __init__(self, network: Network, step: Timestep) -> None:
        self._network, self._step = network, step
        before = network.history[step.number - 1] if step.number else None
        self.title = f"Timestep {step.number}"
        self.changes: list[Row] = []
        for name, relation in network.program.relations.items():
            if name != CLOCK and (relation.kind != "input" or name in network.program.shown):
                old = before.rows[name] if before and relation.kind != "event" else []
                self.changes += self._difference("-", name, old, step.rows[name])
                self.changes += self._difference("+", name, step.rows[name], old)
        self.changes.sort(key=lambda change: order(change[0]))
        # A view's tuples are sent again for as long as they hold; only an event's are news.
        repeated = set(before.messages if before else ())
        self.messages = [
            message
            for message in step.messages
            if message not in repeated
            or network.program.relations[message.relation].kind == "event"
        ]
        self.summary = (
            f"{plural(len(self.changes), 'change')}, {plural(len(self.messages), 'new message')}"
        )

    def _difference(self, sign: str, name: str, rows: list[Row], others: list[Row]) -> list[Row]:
        location, known = self._network.program.relations[name].location, set(others)
        return [
            ("" if location is None else row[location], f"{sign} {_tuple_text(name, row)}")
            for row in rows
            if row not in known
        ]

    def tables(self) -> list[Table]:
        sent = [(m.sender, m.receiver, _tuple_text(m.relation, m.row)) for m in self.messages]
        tables = [
            _table("Changed", ["at", "tuple"], self.changes, SHOWN_ROWS_PER_STEP),
            _table("Sent", ["from", "to", "tuple"], sent, SHOWN_ROWS_PER_STEP),
        ]
        return [table for table in tables if table.rows]

    def picture(self) -> str | None:
        """The nodes on a circle with an arrow per message, as an image's data URI."""
        nodes = self._network.nodes()
        if not 1 < len(nodes) <= DRAWN_NODES:
            return None
        angles = {node: 2 * math.pi * i / len(nodes) for i, node in enumerate(nodes)}
        places = {
            node: (_WIDTH / 2 - 100 * math.cos(angle), _HEIGHT / 2 - 74 * math.sin(angle))
            for node, angle in angles.items()
        }
        pairs = dict.fromkeys((m.sender, m.receiver) for m in self.messages)
        changed = {node for node, _ in self.changes}
        svg = render(
            "overlog_network.svg",
            size=(_WIDTH, _HEIGHT, _NODE_RADIUS),
            nodes=[(shorten(str(n), 7), *places[n], n in changed) for n in nodes],
            arrows=[_arrow(places[a], places[b]) for a, b in pairs if a != b and a in places],
        )
        return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()

    def text(self) -> str:
        return "\n\n".join([f"{self.title}: {self.summary}", *(t.text() for t in self.tables())])

    def html(self) -> str:
        return render("overlog.html", steps=[self], tables=[], heading="", status="", source="")


def _arrow(start: tuple[float, float], end: tuple[float, float]) -> _Arrow:
    """From rim to rim, and a little to one side so that a reply does not cover its request."""
    length = math.dist(start, end)
    dx, dy = (end[0] - start[0]) / length, (end[1] - start[1]) / length
    gap, side = _NODE_RADIUS + 2, 4
    return _Arrow(
        start[0] + dx * gap - dy * side,
        start[1] + dy * gap + dx * side,
        end[0] - dx * gap - dy * side,
        end[1] - dy * gap + dx * side,
    )


class ProgramView(View, Mapping[str, list[Row]]):
    """A program that has run. `result["path"]` is a relation's rows, as sorted tuples."""

    def __init__(self, network: Network, live: Sequence[str] = ()) -> None:
        self.network = network
        # Said aloud, since a cell that forgets its own `task` facts would get the master's.
        self._source = f"Read from the cluster: {', '.join(live)}." if live else ""

    def __getitem__(self, relation: str) -> list[Row]:
        return self.network[relation]

    def __iter__(self) -> Iterator[str]:
        return iter(self.network)

    def __len__(self) -> int:
        return len(self.network)

    def step(self) -> StepView:
        """Run one more timestep, and show what happened in it."""
        return StepView(self.network, self.network.step())

    def insert(self, relation: str, *values: Any) -> None:
        """Have a tuple arrive from outside in the next timestep."""
        self.network.insert(relation, *values)

    def _tables(self) -> list[Table]:
        return [
            _table(name, _header(self.network, name), self.network[name], SHOWN_ROWS)
            for name in self.network.program.shown
        ]

    def _status(self) -> str:
        history = self.network.history
        if not self.network.program.is_timed:
            return ""
        state = "quiet" if history and history[-1].quiet else "paused"
        shown = f"; the first {SHOWN_STEPS} are shown" if len(history) > SHOWN_STEPS else ""
        return f"{state} after {plural(len(history), 'timestep')}{shown}"

    def text(self) -> str:
        parts = [self._status().capitalize(), *(table.text() for table in self._tables())]
        parts.append(self._source)
        return "\n\n".join(filter(None, parts))

    def html(self) -> str:
        timed = self.network.program.is_timed
        steps = [StepView(self.network, s) for s in self.network.history[:SHOWN_STEPS] if timed]
        heading = "Network" if timed else ""
        return render(
            "overlog.html",
            steps=steps,
            tables=self._tables(),
            heading=heading,
            status=self._status(),
            source=self._source,
        )
