"""Work that waits for the end of the running cell."""

from collections.abc import Callable

from IPython.core.interactiveshell import InteractiveShell


def after_cell(action: Callable[[], object]) -> None:
    events = InteractiveShell.instance().events

    def once() -> None:
        events.unregister("post_execute", once)
        action()

    events.register("post_execute", once)
