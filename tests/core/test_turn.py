import ctypes
import threading
from contextlib import ExitStack, suppress

from nbmapreduce.core.turn import Turn


def test_a_thread_that_is_stopped_while_it_waits_does_not_keep_the_turn():
    turn, waiting, order = Turn(), threading.Event(), []

    def take(name):
        with suppress(KeyError), ExitStack() as cleanup:
            waiting.set()
            turn.take(name, cleanup)
            order.append(name)

    with ExitStack() as first:
        turn.take("first", first)
        turn.take("first", first)
        (stopped := threading.Thread(target=take, args=["stopped"])).start()
        waiting.wait()
        ident, error = ctypes.c_ulong(stopped.ident), ctypes.py_object(KeyError)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, error)
        (last := threading.Thread(target=take, args=["last"], daemon=True)).start()
        order.append("first")
    stopped.join()
    last.join(20)
    assert order == ["first", "last"]
