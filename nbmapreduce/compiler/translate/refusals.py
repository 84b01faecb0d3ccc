"""Saying which line of a function kept it from compiling."""

import ast
import copy

from nbmapreduce.compiler.tree import Unsupported

WIDTH = 100


def note_line(refusal: Unsupported, statement: ast.stmt) -> None:
    """Call it as a refusal passes through each statement. The first note is the innermost."""
    # Statements that the translator made up, such as a lambda's `return`, have no line.
    written = next((node for node in ast.walk(statement) if getattr(node, "lineno", 0)), None)
    if written and not line_of(refusal):
        refusal.add_note(f"Line {vars(written)['lineno']}: {first_line(written)[:WIDTH]}")


def first_line(node: ast.AST) -> str:
    """`ast.unparse` needs the line of some statements, and those that were made up have none."""
    head = copy.copy(node)
    for field in "body", "orelse", "handlers", "finalbody":
        if isinstance(getattr(head, field, None), list):
            setattr(head, field, [])
    vars(head).setdefault("lineno", 0)
    return ast.unparse(head).partition("\n")[0]


def line_of(refusal: BaseException) -> str:
    return "".join(getattr(refusal, "__notes__", ()))
