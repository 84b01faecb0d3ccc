"""A real Jupyter kernel for tests.

with Kernel(tmp_path) as kernel:
    assert kernel.run("print('hi')").stdout == "hi\\n"
    assert kernel.value("1 + 1") == 2
"""

import ast
import dataclasses
import sys
import textwrap

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager

PATIENCE = 120  # seconds without any message


class _ThisPython(KernelSpecManager):
    def get_kernel_spec(self, kernel_name):
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=[*argv, "--HistoryManager.enabled=False"], language="python")


@dataclasses.dataclass
class Cell:
    """What one cell sent, as it arrives."""

    id: str
    messages: list = dataclasses.field(default_factory=list)
    done: bool = False

    def contents(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def _stream(self, name):
        return "".join(part["text"] for part in self.contents("stream") if part["name"] == name)

    @property
    def stdout(self):
        return self._stream("stdout")

    @property
    def stderr(self):
        return self._stream("stderr")

    @property
    def displays(self):
        """The MIME bundles, updates and the result included."""
        kinds = ("display_data", "update_display_data", "execute_result")
        return [content["data"] for content in self.contents(*kinds)]

    @property
    def error(self):
        """The exception's name and traceback as shown, or None."""
        errors = self.contents("error")
        return "\n".join([errors[0]["ename"], *errors[0]["traceback"]]) if errors else None


class Kernel:
    def __init__(self, folder, env=None):
        self.manager = KernelManager(kernel_spec_manager=_ThisPython())
        self.manager.start_kernel(cwd=str(folder), **({} if env is None else {"env": env}))
        self.client = self.manager.client()
        self.client.start_channels()
        self._cells, self._displayed_in = {}, {}
        try:
            self.client.wait_for_ready(PATIENCE)
        except BaseException:
            self.close()
            raise

    @property
    def pid(self):
        return self.manager.provisioner.pid

    def start(self, source, interactive=False):
        """Send a cell without waiting. JupyterLab's cells are `interactive`; nbclient's are not."""
        source = textwrap.dedent(source).lstrip("\n")
        cell = Cell(self.client.execute(source, allow_stdin=interactive, stop_on_error=False))
        self._cells[cell.id] = cell
        return cell

    def wait(self, cell, until=lambda cell: False):
        """Until the cell ends or `until(cell)` holds. Late output still reaches earlier cells."""
        while not cell.done and not until(cell):
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            owner = self._cells.get(message["parent_header"].get("msg_id"))
            # As in a front end, an update goes where its display is. An old kernel names no cell.
            display_id = message["content"].get("transient", {}).get("display_id")
            if message["msg_type"] == "update_display_data":
                owner = self._displayed_in.get(display_id, owner)
            elif display_id:
                self._displayed_in[display_id] = owner
            if owner:
                owner.messages.append(message)
                owner.done |= message["content"].get("execution_state") == "idle"
        return cell

    def run(self, source, check=True, interactive=False):
        cell = self.wait(self.start(source, interactive))
        assert not (check and cell.error), cell.error
        return cell

    def value(self, expression):
        """Of an expression whose repr is a Python literal."""
        cell = self.run(f"print(repr(({expression})))")
        return ast.literal_eval(cell.stdout.splitlines()[-1])

    def interrupt(self):
        self.manager.interrupt_kernel()

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=not self.manager.is_alive())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
