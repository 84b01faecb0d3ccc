"""How each kind of action gets its result out of a job."""

import contextvars
import gc
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from nbmapreduce.api.dataset.outline import last_steps
from nbmapreduce.api.job import caches, results
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.api.job.job import Job
from nbmapreduce.api.job.lookahead import Inconsistent, Lookahead
from nbmapreduce.api.job.planning import plan_job
from nbmapreduce.api.job.results import LOST_TOO_OFTEN, READ_ATTEMPTS
from nbmapreduce.api.job.services import DriverServices
from nbmapreduce.core.errors import JobError
from nbmapreduce.core.gc_pause import collector_paused
from nbmapreduce.core.memory import total_memory
from nbmapreduce.core.seams.stages import Blob, Stage, TaskFailed, inputs_first, new_id
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.drafts import Draft
from nbmapreduce.plan.nodes import Narrow, Node
from nbmapreduce.records.batch import Batch
from nbmapreduce.records.long_lists import as_list
from nbmapreduce.records.ports import Sink

DECODED_ROWS = 4096  # at a time, so that new objects are still in the CPU's cache when next used
MOST_TAKEN = 100_000  # a larger `limit` is collected in parallel, and its size is checked
TAKE_GROWTH = 4  # `take` asks for at most this many times more partitions when it is still short


def _records(batches: Iterable[Batch]) -> list[Any]:
    records: list[Any] = []
    for batch in batches:
        with collector_paused() as was_collecting:
            for piece in batch.pieces(DECODED_ROWS):
                records += piece.rows()
                if was_collecting:
                    gc.collect(0)  # the new ones alone, where it would walk them all
    return records


def _result_stage(draft: Draft, columnar: bool = False) -> Stage:
    return (draft.stored or draft.seal(op.Keep(columnar, result=True))).stage


def result_room() -> int:
    import psutil

    return min(psutil.virtual_memory().available, total_memory() // 2)


def _sized_result(driver: Driver, node: Node, as_objects: bool) -> Stage:
    """The stage to bring into the notebook, unless it turns out to be too large."""
    draft = plan_job(driver, node)
    stage = _result_stage(draft, columnar=not as_objects)
    driver.limits.limit_result(stage.id, result_room, as_objects)
    if cache := caches.caches.get(node):
        for task, output in list(cache.outputs.items()):
            driver.limits.count_result(task, output.size, output.records)
        if driver.limits.refusal:
            raise driver.limits.refusal
    return stage


def gather(driver: Driver, node: Node) -> list[Batch]:
    return results.gather(driver, _sized_result(driver, node, as_objects=False))


def collect(driver: Driver, node: Node) -> list[Any]:
    if (limit := _limit_behind(node)) and limit[1] <= MOST_TAKEN:
        return take(driver, *limit)
    return results.consume(driver, _sized_result(driver, node, as_objects=True), _records)


def _limit_behind(node: Node) -> tuple[Node, int] | None:
    """What `take` needs to give the records of `limit`, and leave later partitions unread."""
    if not (isinstance(node, Narrow) and node.ends_limit) or node in caches.caches:
        return None
    while not (isinstance(node, Narrow) and isinstance(node.operator, op.Limit)):
        node = node.inputs[0]
    return node.inputs[0], node.operator.count


def per_partition(
    driver: Driver, node: Node, operator: op.Operator, setup: tuple[Blob, ...] = ()
) -> list[Any]:
    """What `operator`, such as a sum, gives for each partition in turn."""
    return _per_partition(driver, plan_job(driver, node, setup), operator)


def _per_partition(driver: Driver, draft: Draft, operator: op.Operator) -> list[Any]:
    return as_list(results.gather(driver, draft.then(operator).seal(op.Keep(columnar=False)).stage))


def best(driver: Driver, node: Node, choice: op.Best) -> list[Any]:
    from nbmapreduce.runtime.best import choose_best
    from nbmapreduce.runtime.reporting.failures import StepFailed, describe

    try:
        return choose_best(choice, per_partition(driver, node, choice))
    except StepFailed as failed:
        raise JobError(describe(failed).message) from failed.error


def count(driver: Driver, node: Node) -> int:
    draft = plan_job(driver, node)
    if (cache := caches.caches.get(node)) and draft.stored:
        driver.wait(draft.stored.stage)
        if cache.full and cache.holds(draft.stored.stage.id):
            return cache.records
    return sum(_per_partition(driver, draft, op.CountRecords()))


def _enough_tasks(done: int, found: int, wanted: int) -> int:
    """How many tasks `take` should have asked for, going by how many records each gave so far."""
    most = max(done * TAKE_GROWTH, 1)
    return min(-(-done * wanted // found), most) if found else most


def take(driver: Driver, node: Node, wanted: int) -> list[Any]:
    draft = plan_job(driver, node, stops_early=True)
    for _ in range(READ_ATTEMPTS):
        with suppress(Inconsistent):
            return _take(driver, draft, wanted)
    raise JobError(LOST_TOO_OFTEN)


def _take(driver: Driver, draft: Draft, wanted: int) -> list[Any]:
    def limited(count: int) -> Stage:
        return _result_stage(draft if draft.stored else draft.then(op.Limit(count)))

    def read(task: int) -> None:
        for batch in tasks.read(task):
            records.extend(batch.slice(0, wanted - len(records)).rows())
            if len(records) == wanted:
                break

    tasks, requested = Lookahead(driver, limited(wanted)), 0
    records: list[Any] = []
    for task in range(draft.tasks):
        found = len(records)
        if found == wanted:
            break
        if task == requested:
            requested = min(_enough_tasks(task, found, wanted), draft.tasks)
            tasks.request(range(task, requested))
        try:
            read(task)
        except TaskFailed as failed:
            if draft.stored or not found or failed.stage != tasks.stage.id:
                raise
            # It looked for more records than are missing, and so may have gone too far.
            del records[found:]
            tasks.switch(limited(wanted - found), task)
            read(task)
    return records


def _stream_stage(driver: Driver, stage: Stage) -> Iterator[Iterator[Batch]]:
    tasks, count = Lookahead(driver, stage), len(stage.tasks)
    driver.announce(stage, range(count))
    waiting = (each.waiting_tasks for each in inputs_first(stage, Stage.inputs, lambda s: False))
    ahead = max(2 * driver.executor.slots, *waiting)
    for task in range(count):
        tasks.request(range(task, min(task + ahead, count)))
        yield tasks.read(task)


def for_each(driver: Driver, node: Node, use: Callable[[Any], object]) -> None:
    """Call `use` on each record in turn, with only a few partitions' records waiting."""
    for batch in chain.from_iterable(_stream_stage(driver, _result_stage(plan_job(driver, node)))):
        for record in batch.rows():
            use(record)


def stream(node: Node, pins: object) -> Iterator[list[Any]]:
    """Lists of records, with only a few partitions computed ahead. `pins` keeps caches alive."""
    driver = Driver("iterate")
    try:
        stage = _result_stage(plan_job(driver, node))
        for batch in chain.from_iterable(_stream_stage(driver, stage)):
            yield from (piece.rows() for piece in batch.pieces(DECODED_ROWS))
    except GeneratorExit:
        driver.end()
        raise
    except BaseException as error:
        raised = driver.end(error=error)
    else:
        driver.end()
        return
    raise raised from raised.__cause__


def write(driver: Driver, node: Node, sink: Sink, setup: tuple[Blob, ...]) -> Any:
    """Each task writes its partition aside, and the sink then publishes all of them or none."""
    draft, services = plan_job(driver, node, setup), DriverServices(driver)
    sink.begin(services, draft.seal(op.Keep()).draft.setup)
    try:
        if sink.local_folder is None or driver.executor.shares_folder(sink.local_folder):
            receipts = _per_partition(driver, draft, op.Write(sink))
        else:
            partitions = enumerate(_stream_stage(driver, _result_stage(draft, columnar=True)))
            receipts = [sink.write(number, new_id(), batches) for number, batches in partitions]
        driver.check()
        return sink.commit(services, receipts)
    except BaseException as error:
        driver.session.close(error)  # first, so that no task is still writing
        sink.abort()
        raise


def submit(node: Node, result: Any) -> Job:
    driver = Driver(f"submit {last_steps(node)}", background=True)

    def fill(driver: Driver) -> Any:
        driver.wait(_result_stage(plan_job(driver, node)))
        return result

    def run() -> None:
        with suppress(Exception):  # `Job.result` raises it
            driver.run(fill)

    # The copied context ties the thread's output to the cell that submitted the job.
    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return driver.job
