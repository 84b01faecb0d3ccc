"""The templates that widgets, saved notebooks and the status page share.

An untrusted notebook keeps inline styles only, and no theme variables. So the templates inherit
the text colour and tint with translucent ones, which read on light and dark pages alike.
"""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbmapreduce.core.sizes import format_size
from nbmapreduce.views.text import format_clock, format_count, format_seconds, plural, text_table

if TYPE_CHECKING:
    import jinja2


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        clock=format_clock,
        size=format_size,
        number=format_count,
        seconds=format_seconds,
        plural=plural,
    )
    return environment


def render(template: str, **values: Any) -> str:
    """A file of `templates/` as HTML, with every value escaped."""
    return _environment().get_template(template).render(values)


def prepare(*templates: str) -> None:
    """Compile templates ahead of their first use."""
    for template in templates:
        _environment().get_template(template)


class View:
    """Something with a text form and an HTML form, of which a notebook picks the richer."""

    def text(self) -> str:
        raise NotImplementedError

    def html(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.text()

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return {"text/plain": self.text(), "text/html": self.html()}


class Table(View):
    """Rows under a header. Numbers are aligned right; any other cell is shown as `str` gives it."""

    def __init__(
        self,
        columns: Sequence[str],
        rows: Iterable[Sequence[object]],
        title: str = "",
        note: str = "",
    ) -> None:
        self.columns, self.rows, self.title, self.note = columns, list(rows), title, note

    def text(self) -> str:
        return "\n".join(filter(None, [self.title, text_table(self.columns, self.rows), self.note]))

    def html(self) -> str:
        return render("table.html", table=self)
