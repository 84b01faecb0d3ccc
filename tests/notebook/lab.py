"""Real JupyterLab, started by `nbmapreduce lab`, in a real browser. Neither calls out."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import nbformat
from nbformat.sign import NotebookNotary
from playwright.sync_api import expect, sync_playwright

from tests.cluster.faults.helpers import until

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
BASE_URL = "/user/ada/"  # as on JupyterHub
ADDRESS = re.compile(rf"http://127\.0\.0\.1:([1-9]\d*){BASE_URL}")  # as the server logs it
PATIENCE = 150  # seconds for any one step; a busy machine is slow to load JupyterLab
QUIET_LAB = [
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--port=0",
    f"--ServerApp.base_url={BASE_URL}",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.news_url=",
    "--LabApp.extension_manager=readonly",
    "--LabApp.expose_app_in_browser=True",
    "--LanguageServerManager.autodetect=False",
]
QUIET_CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


class Lab:
    def __init__(self, browser, url, token, folder):
        self.browser, self.url, self.token, self.folder = browser, url, token, folder
        self.context = browser.new_context(viewport={"width": 1280, "height": 1400})
        self.page = self.context.new_page()

    def write(self, name, sources):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
        notebook.metadata.kernelspec = {"name": "nbmapreduce", "display_name": "MapReduce"}
        self.store(name, notebook)

    def store(self, name, notebook):
        nbformat.write(notebook, self.folder / name)
        # Trusted, as a notebook of one's own is.
        NotebookNotary(data_dir=str(self.folder.parent / "data")).sign(notebook)

    def open(self, name):
        self.page.goto(f"{self.url}lab/tree/{name}?token={self.token}&reset")
        self.page.wait_for_function(
            "name => window.jupyterapp?.shell.currentWidget?.context?.path === name && "
            "jupyterapp.shell.currentWidget.sessionContext.session?.kernel?.status === 'idle'",
            arg=name,
            timeout=PATIENCE * 1000,
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def command(self, name, **arguments):
        self.page.evaluate("([n, a]) => { jupyterapp.commands.execute(n, a) }", [name, arguments])

    def cell(self, index):
        return self.page.locator(".jp-NotebookPanel:visible .jp-Cell").nth(index)

    def run(self, index):
        """Start a cell, and return its output area."""
        self.page.evaluate(
            "i => { jupyterapp.shell.currentWidget.content.activeCellIndex = i }", index
        )
        self.command("notebook:run-cell")
        return self.cell(index).locator(".jp-OutputArea")

    def save(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")


def served_url(server, log):
    """Waits for the server to listen, which is later than it logs its address."""

    def url():
        assert server.poll() is None, log.read_text()
        if address := ADDRESS.search(log.read_text()):
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", int(address[1]))) == 0 and address[0]
        return None

    return until(url, PATIENCE)


@contextmanager
def running_lab(home):
    token, folder = secrets.token_hex(16), home / "course"
    for name, values in SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    for name in ("tmp", "data"):
        (home / name).mkdir()
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "IPYTHONDIR": str(home / "ipython"),
        "TMPDIR": str(home / "tmp"),  # a registry with this test's clusters only
    }
    command = [sys.executable, "-m", "nbmapreduce", "lab", "--folder", str(folder), *QUIET_LAB]
    log = home / "lab.log"
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        with sync_playwright() as playwright:
            expect.set_options(timeout=PATIENCE * 1000)
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET_CHROMIUM)
            yield Lab(browser, served_url(server, log), token, folder)
            browser.close()
    finally:
        server.terminate()
        try:
            server.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            server.kill()
