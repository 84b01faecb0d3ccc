"""`nbmapreduce lab`: JupyterLab, on the first notebook of the course."""

import importlib.util
import shutil
from pathlib import Path

import click

FIRST_NOTEBOOK = "01-word-count.ipynb"
CHECKOUT = Path(__file__).parents[2] / "notebooks"


def course_folder() -> Path:
    """Where the notebooks are: in this checkout, or where the wheel installed them."""
    if (CHECKOUT / FIRST_NOTEBOOK).is_file():
        return CHECKOUT
    import importlib.metadata  # slow, and every other command would wait for it

    for file in importlib.metadata.files("nbmapreduce") or ():
        if file.parts[-2:] == ("notebooks", FIRST_NOTEBOOK):
            return Path(str(file.locate())).resolve().parent
    raise click.ClickException("This installation has no notebooks. Install nbmapreduce again.")


def copy_course(course: Path, folder: Path) -> None:
    """Add the notebooks that `folder` lacks. Those that it has may hold the user's work."""

    def copy_if_absent(source: str, target: str) -> None:
        if not Path(target).exists():
            shutil.copyfile(source, target)

    hidden = shutil.ignore_patterns(".*")
    shutil.copytree(course, folder, ignore=hidden, copy_function=copy_if_absent, dirs_exist_ok=True)


@click.command(context_settings={"ignore_unknown_options": True})
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where your copy of the course is kept. By default ./nbmapreduce-course, "
    "or notebooks/ in a checkout.",
)
@click.argument("jupyter_options", nargs=-1, type=click.UNPROCESSED)
def lab(folder: Path | None, jupyter_options: tuple[str, ...]) -> None:
    """Open JupyterLab on the first notebook. Other options, such as --port, go to JupyterLab."""
    if importlib.util.find_spec("jupyterlab") is None:
        raise click.ClickException('JupyterLab is missing. Run: pip install "nbmapreduce[lab]"')
    course = course_folder()
    folder = (folder or (course if course == CHECKOUT else Path("nbmapreduce-course"))).resolve()
    if folder != course.resolve():
        try:
            copy_course(course, folder)
        except OSError as error:
            raise click.ClickException(
                f"The course cannot be copied to {folder} ({error}). Choose another with --folder."
            ) from None

    from jupyterlab.labapp import LabApp

    LabApp.launch_instance(  # type: ignore[no-untyped-call]
        [
            f"--ServerApp.root_dir={folder}",
            f"--LabApp.default_url=/lab/tree/{FIRST_NOTEBOOK}",
            *jupyter_options,
        ]
    )
