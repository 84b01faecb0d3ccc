"""Prints the requirements of the tests, with each lower bound in pyproject.toml as an exact pin."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
extras = [names for extra, names in project["optional-dependencies"].items() if extra != "bench"]
for requirement in sum(extras, project["dependencies"]):
    # import-linter runs in no test, and needs a later rich than the package does.
    # The `lab` extra's ipywidgets would hide Colab's.
    if not requirement.startswith(("nbmapreduce", "import-linter", "ipywidgets>=8")):
        print(requirement.replace(">=", "==", 1))
print("ipython==7.34.0")  # Colab's
