"""Runs the scheduling rules on a timer, on a thread, so that dispatch never waits for them.

lark and the rules load only once an attempt has run long enough to deserve a backup, or a user
installs a policy. A cluster that runs short tasks never pays for them.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent import futures
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

from nbmapreduce.cluster.master.policy.snapshot import Columns, take_snapshot
from nbmapreduce.cluster.master.relations import public_columns
from nbmapreduce.cluster.master.service import MasterPort, MasterService
from nbmapreduce.core.errors import UsageError

if TYPE_CHECKING:
    from nbmapreduce.rules.policy import Policy, Proposal

T = TypeVar("T")

LATE_WAIT = 1.0  # late.olg backs up nothing younger, so until then it need not run
LATE_REST = 0.25  # between evaluations that start nothing, so that a long tail costs little
MAX_OFFERS = 500  # proposals put to the master per evaluation, since they hold up its loop
# A placement policy starves a job that has ready tasks and none running for this many seconds:
IDLE_PATIENCE = 3.0  # while a slot stays free
BUSY_PATIENCE = 30.0  # while other jobs get the slots that come free

_TABLE = "CREATE TABLE IF NOT EXISTS policy (kind TEXT PRIMARY KEY, source TEXT, note TEXT, _rules)"
_DEFAULTS = {"backup": "late.olg", "place": "locality and fair shares"}
_FREE_SLOTS = "SELECT name, slots - running FROM task_tracker WHERE state = 'alive'"
_BACKUP_POSSIBLE = """
SELECT 1 FROM task_attempt AS a CROSS JOIN job ON job.id = a.job
WHERE a.state = 'running' AND a.start < ? AND job.backups
  AND EXISTS (SELECT 1 FROM task_tracker WHERE state = 'alive' AND running < slots)
LIMIT 1"""
_WAITING_JOBS = """
SELECT id, name FROM job WHERE state = 'running'
  AND EXISTS (SELECT 1 FROM task WHERE job = job.id AND state = 'ready')
  AND id NOT IN (SELECT job FROM task_attempt WHERE state = 'running')"""

_FIRST_READY = """
SELECT stage.name, task FROM task JOIN stage ON stage.id = task.stage
WHERE task.job = ? AND state = 'ready' ORDER BY task LIMIT 1"""


class _Starvation:
    """How long each job has been passed over."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}
        self._idle_since: dict[str, float] = {}

    def starved(self, now: float, waiting: list[str], idle: bool, offered: bool) -> str | None:
        """`offered` says that the policy has just had a free slot, and `idle` that it left one."""
        self._since = {j: self._since.get(j, now) for j in waiting if offered or j in self._since}
        self._idle_since = {job: self._idle_since.get(job, now) for job in waiting if idle}
        for job in waiting:
            if idle and now - self._idle_since[job] > IDLE_PATIENCE:
                return job
            if offered and now - self._since[job] > BUSY_PATIENCE:
                return job
        return None


class PolicyService(MasterService):
    name = "policies"

    def __init__(self, master: MasterPort) -> None:
        super().__init__(master)
        self._round: asyncio.Task[None] | None = None
        self._late: Policy | None = None
        self._late_rested = 0.0
        self._custom: Policy | None = None
        self._starvation = _Starvation()
        master.db.execute(_TABLE)
        # A policy from before the master restarted is compiled again at the first tick.
        saved = dict(master.db.execute("SELECT kind, _rules FROM policy WHERE source = 'user'"))
        self._to_restore: str | None = next(iter(saved.values()), None)
        if "place" in saved:
            master.hold_placement(True)
        if not saved:
            self._record([], "", "")

    async def request(self, client: str, payload: bytes) -> bytes:
        """Install the rules in `payload`; with no rule in it, the default returns."""
        rules = payload.decode(errors="replace")
        policy = await self._in_thread(_compile, rules, self._columns)
        self._switch(policy if policy.kinds else None, rules, "")
        source = _DEFAULTS | dict.fromkeys(policy.kinds, "your rules")
        return f"Backups follow {source['backup']}. Placement follows {source['place']}.".encode()

    def tick(self, now: float, busy: bool) -> None:
        if not busy:
            self._starvation = _Starvation()
        if self._round and not self._round.done():
            return
        if self._to_restore or (busy and (self._custom or self._late_may_act(now))):
            self._round = asyncio.create_task(self._run_policies(now))

    def _late_may_act(self, now: float) -> bool:
        resting = 0 <= now - self._late_rested < LATE_REST
        if resting or (self._custom and "backup" in self._custom.kinds):
            return False
        return bool(self.master.db.execute(_BACKUP_POSSIBLE, (now - LATE_WAIT,)).fetchone())

    @cached_property
    def _thread(self) -> futures.Executor:
        """Its own, since the loop's threads may all be waiting for a paused worker's volume."""
        return futures.ThreadPoolExecutor(1, "policy")

    @cached_property
    def _columns(self) -> Columns:
        """Not before every service has made its tables."""
        return {**public_columns(self.master.db), "now": ["time"]}

    async def _in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def _restore(self, rules: str) -> None:
        """Unless a user installs another policy meanwhile."""
        try:
            policy = await self._in_thread(_compile, rules, self._columns)
        except Exception as error:  # whatever it was, placement must not stay held
            if self._to_restore:
                self._stop(error)
        else:
            if self._to_restore:
                self._switch(policy, rules, "")

    def _stop(self, error: Exception) -> None:
        note = f"Your scheduling policy was stopped, and the default is back. {error}"
        self._switch(None, "", note)
        self.master.notice(note)

    def _switch(self, policy: "Policy | None", rules: str, note: str) -> None:
        self._custom, self._to_restore, self._starvation = policy, None, _Starvation()
        kinds = policy.kinds if policy else []
        self._record(kinds, rules, note)
        self.master.hold_placement("place" in kinds)

    def _record(self, kinds: list[str], rules: str, note: str) -> None:
        self.master.db.executemany(
            "INSERT OR REPLACE INTO policy VALUES (?, ?, ?, ?)",
            [
                (kind, "user", note, rules) if kind in kinds else (kind, default, note, None)
                for kind, default in _DEFAULTS.items()
            ],
        )

    async def _run_policies(self, now: float) -> None:
        if self._to_restore:
            await self._restore(self._to_restore)
        if custom := self._custom:
            try:
                await self._run_custom(custom, now)
            except Exception as error:  # whatever it was, placement must not stay held
                if custom is self._custom:
                    self._stop(error)
        if self._late_may_act(now):
            if self._late is None:
                self._late = await self._in_thread(_compile, None, self._columns)
            self._late_rested = now
            try:
                if self._offer(await self._evaluate(self._late)):
                    self._late_rested = 0.0
            except UsageError as error:  # past a limit; the next snapshot may be smaller
                logging.getLogger(__name__).warning("late.olg gave no answer: %s", error)

    async def _run_custom(self, policy: "Policy", now: float) -> None:
        offered = any(self._free_slots().values())
        proposals = await self._evaluate(policy)
        if policy is not self._custom:  # replaced meanwhile
            return
        self._offer(proposals)
        if "place" in policy.kinds:
            waiting = dict(self.master.db.execute(_WAITING_JOBS).fetchall())
            idle = any(self._free_slots().values())
            if job := self._starvation.starved(now, list(waiting), idle, offered):
                stage, task = self.master.db.execute(_FIRST_READY, [job]).fetchone()
                raise policy.blame(
                    "place",
                    f"It starved the job {waiting[job]}: task {task} of the stage {stage} was "
                    "ready and slots came free, but no rule for place gave it one of them.",
                )

    async def _evaluate(self, policy: "Policy") -> "list[Proposal]":
        return await self._in_thread(_propose, policy, self.master.database, self._columns)

    def _free_slots(self) -> dict[str, int]:
        return {name: max(0, free) for name, free in self.master.db.execute(_FREE_SLOTS)}

    def _offer(self, proposals: "list[Proposal]") -> bool:
        """Start what still fits, if any. A refusal is no fault: the snapshot is a moment old."""
        free, offers = self._free_slots(), 0
        started = set()
        for _, stage, task, tracker in proposals:
            if free.get(tracker) and (stage, task) not in started and offers < MAX_OFFERS:
                offers += 1
                if self.master.propose(stage, task, tracker) is None:
                    free[tracker] -= 1
                    started.add((stage, task))
        return bool(started)


def _compile(rules: str | None, columns: Columns) -> "Policy":
    from nbmapreduce.rules.policy import Policy, policy_text
    from nbmapreduce.rules.syntax import RuleError

    try:
        return Policy(policy_text("late") if rules is None else rules, columns)
    except RuleError as error:  # only the classes of `core.errors` travel to the notebook
        raise UsageError(str(error)) from None


def _propose(policy: "Policy", database: str, columns: Columns) -> "list[Proposal]":
    """The proposals that suit their task's state. One that names nothing real is an error."""
    names = [*policy.program.inputs, "stage", "task", "task_tracker"]
    snapshot = take_snapshot(database, columns, names, "place" in policy.kinds)

    def project(name: str, *wanted: str) -> list[Any]:
        return list(map(itemgetter(*map(columns[name].index, wanted)), snapshot[name]))

    states = {row[:2]: row[2] for row in project("task", "stage", "task", "state")}
    stages, trackers = set(project("stage", "id")), set(project("task_tracker", "name"))
    suited = []
    for proposal in policy.propose(snapshot):
        kind, stage, task, tracker = proposal
        if tracker not in trackers:
            raise policy.wrong(kind, proposal[1:], "names a tracker that is not in task_tracker")
        if stage not in stages:
            raise policy.wrong(kind, proposal[1:], "names a stage that no running job has")
        if states.get((stage, task)) == ("ready" if kind == "place" else "in_progress"):
            suited.append(proposal)
    return suited
