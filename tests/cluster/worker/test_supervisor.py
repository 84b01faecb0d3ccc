from types import SimpleNamespace

from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.worker.supervisor import Supervisor


def test_an_attempt_that_is_stopping_is_returned_to_a_master_that_has_forgotten_why(tmp_path):
    slots = [
        SimpleNamespace(
            runs={attempt: SimpleNamespace(stopping=stopping)} if attempt else {}, ahead={}
        )
        for attempt, stopping in [(1, True), (2, False), (None, False)]
    ]
    sent = []
    supervisor = Supervisor(
        "worker", str(tmp_path), None, lambda message, _: sent.append(message), lambda _: slots
    )
    supervisor.obey(protocol.WorkerWelcome([1, 2], [], [], 1.0, 8.0))
    assert [(type(message), message.attempt) for message in sent] == [
        (protocol.Returned, 1),
        (protocol.Started, 2),
    ]
