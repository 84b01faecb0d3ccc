"""A clock, and connections that delay, repeat and lose what they carry."""

import heapq
import itertools

from msgspec import msgpack

from nbmapreduce.cluster.transport import protocol

DECODERS = {
    ("worker", "up"): msgpack.Decoder(list[protocol.FromWorker]),
    ("worker", "down"): msgpack.Decoder(list[protocol.ToWorker]),
    ("client", "up"): msgpack.Decoder(list[protocol.FromClient]),
    ("client", "down"): msgpack.Decoder(list[protocol.ToClient]),
}


class Clock:
    def __init__(self):
        self.now = 1_000_000.0
        self._agenda = []
        self._order = itertools.count()

    def after(self, seconds, action, *arguments):
        self.at(self.now + seconds, action, *arguments)

    def at(self, time, action, *arguments):
        heapq.heappush(self._agenda, (time, next(self._order), action, arguments))

    def step(self):
        self.now, _, action, arguments = heapq.heappop(self._agenda)
        action(*arguments)

    def sleep(self, seconds):
        """Everything stands still, as under a closed lid."""
        self._agenda = [(time + seconds, *rest) for time, *rest in self._agenda]


class Connection:
    """Ordered like TCP, so a message is lost only together with all that follow it."""

    def __init__(self, world, peer):
        self.world, self.peer = world, peer
        self.works = {"up": True, "down": True}
        self._last_arrival = {"up": 0.0, "down": 0.0}

    def send(self, direction, messages):
        world = self.world
        if direction == "up" and world.is_faulty and world.random.random() < 0.05:
            messages = [m for each in messages for m in [each] * (1 if _is_hello(each) else 2)]
        late = world.is_faulty and world.random.random() < 0.02
        delay = world.random.uniform(0, 1.5 if late else 0.01)
        arrival = max(self._last_arrival[direction], world.clock.now - world.slept + delay)
        self._last_arrival[direction] = arrival
        world.clock.at(arrival + world.slept, self._arrive, direction, msgpack.encode(messages))

    def _arrive(self, direction, frame):
        if self.works[direction]:
            messages = DECODERS[self.peer.role, direction].decode(frame)
            if direction == "up":
                self.world.master.received(self, messages)
            else:
                self.peer.arrived(self, messages)

    def cut(self, master_notices_in, peer_notices_in):
        self.works = {"up": False, "down": False}
        self.world.clock.after(master_notices_in, self.world.master.closed, self)
        self.world.clock.after(peer_notices_in, self.peer.closed, self)


def _is_hello(message):
    return isinstance(message, protocol.WorkerHello | protocol.ClientHello)


class Peer:
    """What a simulated worker and notebook share: a connection that is dialled again."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.connection = None
        self.alive = True
        world.clock.after(world.random.uniform(0, 0.1), self.dial)
        world.clock.after(world.random.uniform(0, 1), self._beat)

    def dial(self):
        if self.alive and self.world.master.core is None:
            self.world.clock.after(0.2, self.dial)
        elif self.alive:
            self.connection = Connection(self.world, self)
            self.world.master.accepted.append(self.connection)
            self.send([self.hello()])

    def send(self, messages):
        if self.connection and messages:
            self.connection.send("up", messages)

    def arrived(self, connection, messages):
        if connection is self.connection and self.alive:
            self.received(messages)

    def closed(self, connection):
        if connection is self.connection:
            self.connection = None
            self.disconnected()
            self.world.clock.after(self.world.random.uniform(0, 0.3), self.dial)

    def disconnected(self):
        pass

    def _beat(self):
        if self.alive:
            self.send([protocol.Beat()])
            self.world.clock.after(2.0, self._beat)
