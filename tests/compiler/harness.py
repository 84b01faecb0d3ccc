"""Runs one step in a chosen tier, through the runtime, and describes the result."""

import ast
import collections
import datetime
import itertools
import json
import linecache
import math
import operator
import re
from types import SimpleNamespace

import numpy as np

import nbmapreduce as mr
from nbmapreduce import compiler
from nbmapreduce.closures.scope import Loaded
from nbmapreduce.core.context import TaskContext, running_task
from nbmapreduce.plan.steps import Allowance, Step
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Column, Origin, Rows
from nbmapreduce.runtime.reporting.failures import original
from nbmapreduce.runtime.reporting.stopwatch import Stopwatch
from nbmapreduce.runtime.steps import StepRun

MODULES = {m.__name__: m for m in (collections, datetime, itertools, json, math, operator, re)} | {
    "mr": mr
}
_cells = itertools.count()


def define(source, **captured):
    """The function `f` that the source defines, or the lambda that it is, as from a cell."""
    if not source.lstrip().startswith(("def ", "class ", "@")):
        source = f"f = {source}"
    name = f"<cell {next(_cells)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = MODULES | captured
    exec(compile(ast.parse(source), name, "exec"), namespace)
    return namespace["f"]


def exact(value):
    """Tells apart what `==` does not: 1, 1.0 and True; 0.0 and -0.0; the order of a dict."""
    if isinstance(value, list | tuple | set | frozenset):
        return type(value), [exact(item) for item in value]
    if isinstance(value, dict):
        return type(value), [(exact(key), exact(item)) for key, item in value.items()]
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, exact(value.tolist())
    if type(value).__repr__ is object.__repr__:
        return type(value), exact(value.__getstate__())
    return type(value), repr(value)


class Numbered(Origin):
    def locate(self, row):
        return f"row {row}"


def run(tier, chain, records, form="arrow", skipping=True, emits_pairs=False, keep=True):
    """`chain` is a list of (kind, function). `tier` None leaves the choice to the compiler."""
    allowance = Allowance("all", 10**9) if skipping else None
    steps, met = [], ()
    for kind, f in chain:
        met = (analysis := compiler.analyse(kind, f, met)).classes
        steps.append(Step(kind, kind, f, analysis, emits_pairs=emits_pairs, allowance=allowance))
    errors = []

    def reject(error, label, record, where, allowance):
        error = original(error)
        if allowance is None:
            raise error
        errors.append((label, type(error), str(error), exact(record), where))

    workspace = SimpleNamespace(
        recorder=lambda function, pure: SimpleNamespace(
            function=function,
            to_call=lambda: function,
            namespaces=list,
            loaded=Loaded(),
            is_stateless=pure,
        ),
        settings=SimpleNamespace(compile=True),
        stopwatch=Stopwatch(),
        spec=SimpleNamespace(careful=False),
        tiers=collections.Counter(),
        tick=lambda: None,
        limited=False,
        has_instances=False,
        buffer_bytes=1 << 30,
        pipeline=SimpleNamespace(head=None, operators=tuple(steps)),
        reject=reject,
    )
    workspace.ran = lambda tier, records: workspace.tiers.update({tier: records})
    context = TaskContext(0, 0, "test", None)
    batch = Column(codec.encode(records)) if form == "arrow" else Rows(list(records))
    token = running_task.set(context)
    try:
        with compiler.forcing(tier):
            batches = list(StepRun(workspace, steps, "test").run(batch.at(Numbered("input"))))
    finally:
        running_task.reset(token)
    kept = batches if keep else []
    return SimpleNamespace(
        batches=batches,
        records=[record for batch in kept for record in batch.rows()],
        places=[batch.origin.locate(row) for batch in kept for row in range(len(batch))],
        errors=sorted(errors, key=lambda error: (int(error[-1].split()[1]), error[0])),
        counters=context.counters,
        tiers=workspace.tiers,
    )


def compare(chain, records, tiers=("kernels", "fused"), **options):
    """Assert that every tier agrees with the interpreter. Gives the records counted in each."""
    counted = collections.Counter()
    for form in "arrow", "objects":
        expected = run("interpreter", chain, records, form, **options)
        for tier in tiers:
            found = run(tier, chain, records, form, **options)
            assert found.errors == expected.errors, (tier, form)
            assert list(map(exact, found.records)) == list(map(exact, expected.records)), (
                tier,
                form,
            )
            assert found.places == expected.places, (tier, form)
            assert found.counters == expected.counters, (tier, form)
            counted[tier] += found.tiers[tier]
    return counted
