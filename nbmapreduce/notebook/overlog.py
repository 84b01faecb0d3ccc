"""The `%%overlog` magic. The grammar and the engine load at its first use."""

import time
from typing import TYPE_CHECKING, Any

from IPython.core.magic import no_var_expand

from nbmapreduce.core.errors import UsageError
from nbmapreduce.notebook.arguments import Parser, split_line, variable_name, whole_number

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from nbmapreduce.rules.syntax import Syntax
    from nbmapreduce.views.overlog import ProgramView

_JOB_RELATIONS = (
    *("job", "job_stage", "stage", "stage_input", "policy", "master"),
    *("task", "task_input", "task_holder", "task_attempt", "task_tracker"),
)
_HELP = """Run Overlog rules over the cell's own facts, or over the live cluster's relations.

    %%overlog
    link(a, b, 1). link(b, c, 2).
    path(X, Y, C) :- link(X, Y, C).
    path(X, Z, min<C + D>) :- path(X, Y, C), link(Y, Z, D).
"""


def _parser() -> Parser:
    parser = Parser("%%overlog", add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add(
        "-i",
        type=variable_name,
        action="append",
        default=[],
        metavar="NAME",
        help="read this variable, a list of tuples, as a relation",
    )
    add(
        "-o",
        type=variable_name,
        metavar="NAME",
        help='bind the result: NAME["path"] is a list of tuples, NAME.step() runs a timestep',
    )
    add(
        "--steps",
        type=whole_number,
        metavar="N",
        help="run N timesteps, not until the network is quiet",
    )
    add(
        "--tuples",
        type=whole_number,
        metavar="N",
        help="the most tuples that a timestep may derive",
    )
    add(
        "--seconds",
        type=whole_number,
        metavar="N",
        help="the most processor time that a run may take",
    )
    add("--sql", action="store_true", help="show the translation, and run nothing")
    add(
        "--policy",
        action="store_true",
        help="schedule the cluster by these rules; a cell with only a comment restores the default",
    )
    return parser


def register(shell: "InteractiveShell") -> None:
    @no_var_expand
    def overlog(line: str, cell: str) -> "ProgramView | None":
        return run_cell(line, cell, shell.user_ns)

    overlog.__doc__ = f"{_HELP}\n{_parser().format_help()}"
    shell.register_magic_function(overlog, "cell", "overlog")


def run_cell(line: str, cell: str, namespace: dict[str, Any]) -> "ProgramView | None":
    from nbmapreduce.rules.limits import Limits
    from nbmapreduce.rules.network import Network, schema_of
    from nbmapreduce.rules.parser import parse
    from nbmapreduce.rules.program import check
    from nbmapreduce.views.overlog import ProgramView

    words = split_line(line)
    options = _parser().parse_args(words)
    text = "\n" + cell  # so that lines are numbered as in the editor, where the magic is line 1
    if options.policy:
        if len(words) > 1:
            raise UsageError("--policy takes no other option. Leave it out to try the rules.")
        print(_cluster("--policy").set_policy(text))
        return None

    syntax = parse(text)
    facts = {each: _variable(each, namespace) for each in options.i}
    schema = schema_of(facts, syntax)
    cluster = _cluster_if_read(syntax, set(facts))
    if cluster:
        schema = {**cluster.relation_columns(), "now": ("time",), **schema}
    program = check(syntax, schema)
    if options.sql:
        print(program.sql())
        return None

    live = sorted(set(program.inputs) - set(facts))
    for name in live:
        rows = [{"time": time.time()}] if name == "now" else cluster.relation(name)
        facts[name] = [tuple(row.values()) for row in rows]
    chosen = {key: getattr(options, key) for key in ("tuples", "seconds")}
    limits = Limits(**{key: value for key, value in chosen.items() if value is not None})
    result = ProgramView(Network(program, facts, limits), live)
    result.network.run(options.steps)
    if options.o:
        namespace[options.o] = result
    return result


def _variable(variable: str, namespace: dict[str, Any]) -> list[Any]:
    rows = namespace.get(variable)
    if not isinstance(rows, list | tuple | set):
        found = f"is a {type(rows).__name__}" if variable in namespace else "is not defined"
        raise UsageError(f"-i takes a variable that holds a list of tuples; {variable} {found}.")
    return list(rows)


def _cluster_if_read(syntax: "Syntax", given: set[str]) -> Any:
    """The cluster, if the program reads what it does not define. A typing slip starts none."""
    from nbmapreduce.api.current import peek
    from nbmapreduce.rules.relations import CLOCK
    from nbmapreduce.storage.backend import STORAGE_RELATIONS

    missing = {use.relation for use in syntax.read()} - syntax.defined() - given - {CLOCK}
    if live := sorted(missing & {*_JOB_RELATIONS, *STORAGE_RELATIONS, "now"}):
        return _cluster(f"The relation {live[0]}")
    return peek() if missing and hasattr(peek(), "relation") else None


def _cluster(needer: str) -> Any:
    from nbmapreduce.api.current import current

    executor = current()
    if not hasattr(executor, "relation"):
        raise UsageError(
            f"{needer} needs a master, and inline and Dask have none. Call mr.start()."
        )
    return executor
