import json
import os
import subprocess
import sys
import sysconfig
import urllib.request
import venv
import zipfile
from pathlib import Path

import pytest
from jupyterlab.commands import get_app_dir

from tests.notebook.lab import QUIET_LAB, served_url

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that both are known to be whole."""
    out = tmp_path_factory.mktemp("dist")
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", out, ROOT]
    subprocess.run(command, check=True, capture_output=True)
    (path,) = out.glob("*.whl")
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_the_wheel_is_pure(wheel):
    assert wheel.filename.endswith("-py3-none-any.whl")
    assert not [name for name in wheel.namelist() if name.endswith((".so", ".pyd", ".pyc"))]


def test_the_wheel_has_every_file_of_the_package(wheel):
    files = {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / "nbmapreduce").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    assert files <= set(wheel.namelist())
    assert "nbmapreduce/py.typed" in files
    assert {".olg", ".lark", ".html"} <= {
        suffix for name in files for suffix in Path(name).suffixes
    }


def test_the_wheel_installs_the_kernel_and_the_server_extension(wheel):
    data = {name.partition(".data/data/")[2]: name for name in wheel.namelist()}
    kernel = json.loads(wheel.read(data["share/jupyter/kernels/nbmapreduce/kernel.json"]))
    assert kernel["display_name"] == "Python (MapReduce)"
    assert "etc/jupyter/jupyter_server_config.d/nbmapreduce.json" in data


def install(wheel, prefix):
    """Into an environment that borrows only its dependencies from this one. Gives its command."""
    venv.create(prefix, symlinks=os.name == "posix")
    paths = sysconfig.get_paths("venv", vars={"base": prefix, "platbase": prefix})
    pip = [sys.executable, "-m", "pip", "--python", prefix, "install", "--no-index", "--no-deps"]
    subprocess.run([*pip, "--ignore-installed", wheel.filename], check=True, capture_output=True)
    Path(paths["purelib"], "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return Path(paths["scripts"], "nbmapreduce")


def test_the_installed_lab_serves_the_course_the_kernel_and_the_status_page(wheel, tmp_path):
    command, log = install(wheel, tmp_path / "env"), tmp_path / "lab.log"
    environment = os.environ | {
        "PYTHONPATH": "",
        "JUPYTER_TOKEN": "secret",
        "JUPYTERLAB_DIR": get_app_dir(),
        **{f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")},
    }
    with log.open("w") as output:
        server = subprocess.Popen(
            [command, "lab", *QUIET_LAB], cwd=tmp_path, env=environment, stderr=output
        )
    try:
        url = served_url(server, log)

        def get(path):
            request = urllib.request.Request(url + path, headers={"Authorization": "token secret"})
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as page:
                return page.url, page.read().decode()

        assert "/lab/tree/01-word-count.ipynb" in get("")[0]
        assert "%%mapreduce" in get("api/contents/01-word-count.ipynb")[1]
        assert "Python (MapReduce)" in get("api/kernelspecs")[1]
        address, page = get("nbmapreduce")
        assert address == f"{url}nbmapreduce/" and "cluster" in page
    finally:
        server.terminate()
        server.wait()
    assert (tmp_path / "nbmapreduce-course/solutions/01-word-count.ipynb").is_file()
