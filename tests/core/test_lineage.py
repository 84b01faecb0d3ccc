"""The walks over the graph of stages, against following `Link.sources` task by task."""

import random

import pytest

from nbmapreduce.core.seams.lineage import stale_tasks
from nbmapreduce.core.seams.stages import Blob, Link, Stage, TaskInput, needed_tasks


def random_graph(rng):
    """Stages, each after its inputs, and about a third of their tasks."""
    stages = []
    for _ in range(6):
        size, links = rng.randint(1, 5), []
        for source in rng.choices(stages, k=2) if stages else ():
            wide, first = rng.random() < 0.3, rng.randrange(size)
            most = size - first if wide else min(size - first, len(source.tasks))
            links.append(Link(source, wide, first, rng.randint(1, most)))
        stages.append(Stage("", Blob.of(b""), (), (TaskInput(),) * size, tuple(links)))
    return stages, {task for task in tasks_of(stages) if rng.random() < 0.3}


def tasks_of(stages):
    return [(stage, task) for stage in stages for task in range(len(stage.tasks))]


def inputs_of(stage, task):
    return {(link.stage, source) for link in stage.links for source in link.sources(task)}


@pytest.fixture(scope="module")
def graphs():
    return [random_graph(random.Random(seed)) for seed in range(200)]


def test_a_task_needs_its_unfinished_inputs_and_runs_after_them(graphs):
    for stages, finished in graphs:
        expected = {(stages[-1], 0)} - finished
        for task in reversed(tasks_of(stages)):
            if task in expected:
                expected |= inputs_of(*task) - finished
        done = {stage: {task for of, task in finished if of is stage} for stage in stages}
        order = needed_tasks(stages[-1], [0], done.get)
        assert set(order) == expected and len(order) == len(expected)
        assert all(inputs_of(*task) <= finished | set(order[:at]) for at, task in enumerate(order))


def test_a_changed_output_makes_stale_what_was_made_from_it_and_no_more(graphs):
    for stages, never_run in graphs:
        origin = stages[0], 0
        expected = set()
        for task in tasks_of(stages):
            if task not in never_run and inputs_of(*task) & (expected | {origin}):
                expected.add(task)
        readers = {stage: [] for stage in stages}
        for stage in stages:
            for link in stage.links:
                readers[link.stage].append((link.spec, stage))

        def begun(stage, tasks, never_run=never_run):
            return {task for task in tasks if (stage, task) not in never_run}

        stale = stale_tasks(*origin, readers.get, begun)
        assert {(stage, task) for stage in stale for task in stale[stage]} == expected
