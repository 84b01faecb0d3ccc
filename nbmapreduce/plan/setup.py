"""Pickles the user's classes and modules that a node needs: its `setup`, which tasks install.

A notebook may redefine a class between two verbs, and a function may call its records' methods
without naming their class. So each verb takes the definitions anew, at the moment of its call.
"""

from msgspec import structs

from nbmapreduce import closures
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.plan.nodes import Node
from nbmapreduce.plan.operators import closures_in


def with_current_setup(node: Node) -> Node:
    """A new node, with what its own functions captured and its inputs' classes as they are now."""
    inherited = [blob for source in node.inputs for blob in source.setup]
    own = [blob for closure in closures_in([node]) for blob in closure.setup]
    if not inherited and not own:
        return node
    return structs.replace(node, setup=closures.renewed(inherited, own))


def current_setup(node: Node) -> tuple[Blob, ...]:
    """For an action that calls its records' methods, such as `__add__` or `__str__`."""
    return closures.renewed(node.setup, ()) if node.setup else ()
