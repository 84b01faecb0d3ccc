"""The widget of a running job."""

from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar

import ipywidgets

from nbmapreduce.views.cluster import StatusLink

KEPT_OPEN = 50  # finished widgets

# A kernel that is busy with a cell does not hear widget callbacks, but it can be interrupted.
# Only JupyterLab's notebooks have that command, so a style shows other front ends a hint.
# The click also goes to the widget's own button, which the kernel hears once it is free.
INTERRUPT_BUTTON = """
<style>
.nbmr-interrupt button, .jp-Notebook .nbmr-interrupt span { display: none }
.jp-Notebook .nbmr-interrupt button { display: inline-block; width: 90px }
</style>
<div class="nbmr-interrupt">
<button class="jupyter-button jupyter-widgets widget-button" title="Stop the job"
 data-commandlinker-command="notebook:interrupt-kernel"
 onclick="this.closest('.nbmr-widget').querySelector('.nbmr-cancel').click()">Cancel</button>
<span>Interrupt the kernel to stop waiting for this job.</span>
</div>
"""


class JobWidget:
    """A redraw is one message. The controls stand apart, so that no redraw swallows a click."""

    _finished: ClassVar[deque["JobWidget"]] = deque()

    def __init__(self, html: str, page: str, cancel: Callable[[], object], blocks: bool) -> None:
        self._body = ipywidgets.HTML(html, layout={"margin": "0"})
        self._interrupt = ipywidgets.HTML(INTERRUPT_BUTTON, layout={"margin": "0"})
        self._cancel = ipywidgets.Button(description="Cancel", layout={"width": "90px"})
        self._cancel.add_class("nbmr-cancel")
        self._cancel.on_click(lambda _: cancel())
        link = ipywidgets.HTML(StatusLink(page).html() if page else "", layout={"margin": "0 12px"})
        self._controls = ipywidgets.HBox([self._interrupt, self._cancel, link])
        self._box = ipywidgets.VBox([self._controls, self._body])
        self._box.add_class("nbmr-widget")
        self.draw(html, blocks)

    def bundle(self, fallback: str) -> dict[str, Any]:
        """What to display. `fallback` is what a notebook shows without its kernel."""
        view = {"version_major": 2, "version_minor": 0, "model_id": self._box.model_id}
        return {"application/vnd.jupyter.widget-view+json": view, "text/plain": fallback}

    def draw(self, html: str, blocks: bool) -> None:
        """`blocks` says that a cell is waiting for the job."""
        self._body.value = html
        self._interrupt.layout.display = None if blocks else "none"
        self._cancel.layout.display = "none" if blocks else None

    def finish(self, html: str) -> None:
        """A reloaded tab misses the HTML that replaces the widget, so this stays open for it."""
        self._body.value = html
        self._box.children = [self._body]
        self._finished.append(self)
        if len(self._finished) > KEPT_OPEN:
            self._finished.popleft()._close()

    def _close(self) -> None:
        for widget in (self._box, self._body, self._controls, *self._controls.children):
            for part in (widget, widget.layout, getattr(widget, "style", None)):
                if part is not None:
                    part.close()
