"""Saying which line of a function kept it from compiling."""

import ast

from nbmapreduce.compiler.tree import Unsupported

WIDTH = 100


def note_line(refusal: Unsupported, statement: ast.stmt) -> None:
    """Call it as a refusal passes through each statement. The first note is the innermost."""
    # Statements that the translator made up, such as a lambda's `return`, have no line.
    written = next((node for node in ast.walk(statement) if getattr(node, "lineno", 0)), None)
    if written and not line_of(refusal):
        text = ast.unparse(written).partition("\n")[0]
        refusal.add_note(f"Line {vars(written)['lineno']}: {text[:WIDTH]}")


def line_of(refusal: BaseException) -> str:
    return "".join(getattr(refusal, "__notes__", ()))
