"""The benchmark command."""

import importlib
import pkgutil
import shutil
import sys
from pathlib import Path

import click

from benchmarks import suites, tables
from benchmarks.inputs import write_inputs
from benchmarks.runner import Selection, run_suite

SUITES = [each.name for each in pkgutil.iter_modules(suites.__path__) if each.name[0] != "_"]


def ensure_inputs(folder: Path, scale: float) -> None:
    if not folder.exists():
        click.echo(f"Writing the inputs to {folder}", err=True)
        unfinished = folder.with_name(folder.name + ".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        write_inputs(unfinished, scale)
        unfinished.rename(folder)
    elif not (folder / "text").is_dir():
        raise click.UsageError(f"{folder} holds no inputs. Name a new folder to have them written.")


def check_java(chosen, peers) -> None:
    used = {peer for suite in chosen for peer in getattr(suite, "PEERS", ())}
    if "spark" in used.intersection(peers or used) and not shutil.which("java"):
        others = ",".join(sorted(used - {"spark"}))
        raise click.UsageError(
            "PySpark needs Java 17 or newer, and there is no `java` on the PATH. Install it, or "
            f"leave PySpark out with --peers {others}."
        )


def split_commas(context, parameter, values):
    return tuple(name for value in values for name in value.split(","))


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(SUITES))
@click.option("--scale", default=1.0, type=click.FloatRange(0.001), help="Input size; 1 is 450 MB.")
@click.option("--data", type=click.Path(path_type=Path), help="The inputs; written if missing.")
@click.option("--only", multiple=True, callback=split_commas, help="Workloads or measures: a,b*")
@click.option("--peers", multiple=True, callback=split_commas, help="Peers to run: a,b")
@click.option("--quick", is_flag=True, help="Run only the peers that the targets need.")
def main(names, scale, data, only, peers, quick):
    """Run the named suites, or all, and print their tables as Markdown.

    Exits with 1 after a crash or a wrong answer, but not for a missed target.
    """
    chosen = {
        name: importlib.import_module(f"{suites.__name__}.{name}") for name in names or SUITES
    }
    check_java(chosen.values(), peers)
    data = (data or Path(__file__).parent / ".data" / f"scale-{scale:g}").resolve()
    ensure_inputs(data, scale)
    size = sum(path.stat().st_size for path in data.glob("*/*"))
    click.echo(f"Scale {scale:g}, {size / 1e6:,.0f} MB of inputs, on {tables.hardware()}")
    ran = faulty = False
    for name, suite in chosen.items():
        click.echo(f"Running {name}", err=True)
        results = run_suite(suite, Selection(only, peers, quick), data, scale)
        if sections := list(tables.sections(suite, results)):
            click.echo("\n\n".join([f"\n## {name}", *sections]))
            ran = True
        faulty |= bool(results.faults)
    if not ran:
        raise click.UsageError("--only and --peers match nothing in these suites.")
    sys.exit(int(faulty))


if __name__ == "__main__":
    main()
