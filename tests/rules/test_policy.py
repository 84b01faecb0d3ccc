import pytest

from nbmapreduce.cluster.master.relations import Relations
from nbmapreduce.rules.policy import Policy, policy_text
from nbmapreduce.rules.syntax import RuleError

SCHEMA = {**Relations(":memory:").columns(), "now": ["time"]}
LATE, HADOOP = (Policy(policy_text(name), SCHEMA) for name in ("late", "hadoop"))
NOW = 100.0


def done(tracker, seconds=1.0, size=100):
    start = NOW - 50
    return {
        "tracker": tracker,
        "state": "accepted",
        "progress": 1.0,
        "start": start,
        "finish": start + seconds,
        "size": size,
    }


def running(tracker, seconds, progress, size=100, **more):
    return dict(
        tracker=tracker, state="running", progress=progress, start=NOW - seconds, size=size, **more
    )


def backups(policy, attempts, trackers="abcd", slots=1, enabled=1):
    """The tasks and trackers that a policy picks. Attempt i is for task i, unless it says."""
    attempts = [
        {"id": i, "job": "j", "stage": "s", "task": i, "reason": "first", **attempt}
        for i, attempt in enumerate(attempts)
    ]
    used = [attempt["tracker"] for attempt in attempts if attempt["state"] == "running"]
    state = {
        "now": [{"time": NOW}],
        "job": [{"id": "j", "backups": enabled}],
        "task": [{key: attempt[key] for key in ("stage", "task", "size")} for attempt in attempts],
        "task_attempt": attempts,
        "task_tracker": [
            {"name": name, "state": "alive", "slots": slots, "running": used.count(name)}
            for name in trackers
        ],
    }
    rows = {name: [tuple(map(row.get, SCHEMA[name])) for row in state[name]] for name in state}
    return sorted((proposal.task, proposal.tracker) for proposal in policy.propose(rows))


HEALTHY = [done("a"), done("b"), done("a"), done("b"), done("a"), done("b")]


def test_late_is_short():
    lines = policy_text("late").splitlines()
    assert len(lines) < 40 and max(map(len, lines)) <= 100


@pytest.mark.parametrize("progress", [0.0, 0.1, 1.0])
def test_late_backs_up_a_straggler_whatever_progress_it_reports(progress):
    assert [task for task, _ in backups(LATE, [running("d", 3, progress), *HEALTHY])] == [0]


def test_late_picks_the_longest_time_left_not_the_least_progress():
    attempts = [running("c", 3, 0.3), running("d", 40, 0.5), *HEALTHY]
    assert [task for task, _ in backups(LATE, attempts)] == [1]


@pytest.mark.parametrize(
    "attempts",
    [
        [running("d", 0.9, 0.01), *HEALTHY],
        [running("d", 1.2, 0.9), *HEALTHY],
        [running("d", 10, 0.5, size=2000), *HEALTHY],
        [running("c", 5, 0.0), running("d", 5, 0.0)],
        [running("d", 5, 0.1)],
    ],
    ids=["young", "a little slow", "merely large", "all alike", "nothing to compare with"],
)
def test_late_leaves_alone(attempts):
    assert backups(LATE, attempts) == []


def test_late_gives_no_backup_to_a_slow_node():
    attempts = [running("b", 9, 0.1), done("a", seconds=5), *[done("c")] * 5]
    assert backups(LATE, attempts, trackers="abc") == [(0, "c")]


def test_late_takes_no_node_for_slow_over_milliseconds():
    attempts = [running("a", 5, 0.0), done("b", seconds=0.3), *[done("a", seconds=0.002)] * 8]
    assert backups(LATE, attempts, trackers="ab") == [(0, "b")]


def test_late_keeps_to_a_tenth_of_the_slots():
    backup = running("a", 0.1, 0.1, task=0, reason="backup")
    attempts = [running("c", 5, 0.1), running("d", 5, 0.1), backup, *HEALTHY]
    assert backups(LATE, attempts) == []
    assert [task for task, _ in backups(LATE, attempts, slots=5)] == [1]


def test_late_passes_over_a_job_without_backups():
    assert backups(LATE, [running("d", 3, 0.1), *HEALTHY], enabled=0) == []


def test_hadoop_backs_up_a_large_task_and_misses_a_late_straggler():
    large, nearly = running("d", 10, 0.5, size=2000), running("d", 30, 0.9)
    assert backups(HADOOP, [large, *HEALTHY]) == [(0, "a"), (0, "b"), (0, "c")]
    assert backups(HADOOP, [nearly, *HEALTHY]) == []
    assert backups(LATE, [nearly, *HEALTHY]) != []


@pytest.mark.parametrize(
    "text, words",
    [
        ("idle(W) :- task_tracker(name: W).", "has neither"),
        ("backup(S, T) :- task(stage: S, task: T).", "fourth column"),
        ("task_tracker(name: x).", "not change it"),
        ("next backup(S, T, w) :- task(stage: S, task: T).", "runs afresh"),
        ('backup(S, T, w) :- task_attempt(stage: S, task: T, state: "slow").', "never 'slow'"),
        ("backup(S, T, w) :- task(stage: S, task: T, state: X), running == X.", "in_progress"),
        ("place(s, 0, w) :- not task_tracker(state: up).", "alive, silent, dead"),
        (policy_text("late").replace('"accepted"', '"done"'), "line 6.* never 'done'"),
        ("backup(S, T, worker-0) :- task(stage: S, task: T).", 'in quotes: "worker-0"'),
        ("backup(S, T, w, size * T) :- task(stage: S, task: T).", "needs numbers"),
    ],
)
def test_what_is_no_policy_is_refused(text, words):
    with pytest.raises(RuleError, match=words):
        Policy(text, SCHEMA)


def test_a_relation_of_ones_own_may_hold_other_words():
    rules = """mood(T, X) :- task(task: T, state: X). mood(0, glum).
        backup(s, T, w) :- mood(T, glum), not task_attempt(task: T, locality: null)."""
    assert Policy(rules, SCHEMA).propose({"task": [], "task_attempt": []})[0].task == 0


def test_proposals_come_by_priority():
    policy = Policy("place(s, 1, w, 5). place(s, 2, w, 9). backup(s, 0, w).", SCHEMA)
    assert [proposal.task for proposal in policy.propose({})] == [2, 1, 0]
