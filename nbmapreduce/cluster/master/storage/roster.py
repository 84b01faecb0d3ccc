"""Which worker serves which volume.

A worker either brings its own volumes or takes a seat. The volumes of the master's store are dealt
round the seats, so that the store opens whole with any number of workers.
"""

import os
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from nbmapreduce.cluster.transport.addresses import VolumeAddress, VolumeOffer
from nbmapreduce.storage.volumes.layout import VOLUMES, State, VolumeInfo
from nbmapreduce.storage.volumes.listing import volume_numbers


class Member(Struct, frozen=True):
    """A worker that serves volumes, or did."""

    name: str
    rack: str
    url: str
    offer: VolumeOffer
    alive: bool = True
    draining: bool = False

    @property
    def state(self) -> State:
        return "offline" if not self.alive else "draining" if self.draining else "online"


class Roster(Struct, frozen=True):
    """Immutable, so that the keeper's thread can use one while the event loop makes the next."""

    store: str | None
    replicas: int
    members: dict[str, Member]

    def joined(self, member: Member) -> "Roster":
        offer, earlier = member.offer, self.members.get(member.name)
        if earlier and earlier.offer.host == offer.host:  # it only reconnected
            member = replace(member, offer=earlier.offer, draining=earlier.draining)
        elif not offer.volumes and self.store and offer.host.is_here():
            taken = {other.offer.seat for other in self.members.values() if other.alive}
            seat = next(seat for seat in count() if seat not in taken)
            member = replace(member, offer=replace(offer, seat=seat))
        members = {
            name: _without(other, member.offer)
            for name, other in self.members.items()
            if name != member.name
        }
        holding = {n: m for n, m in members.items() if m.offer.volumes or m.offer.seat is not None}
        return replace(self, members=holding | {member.name: member})

    def changed(self, name: str, **changes: bool) -> "Roster":
        members = self.members | {name: replace(self.members[name], **changes)}
        return replace(self, members=members)

    def may_hold_data(self) -> bool:
        if any(member.offer.volumes for member in self.members.values()):
            return True
        return self.store is not None and os.path.isdir(os.path.join(self.store, VOLUMES))

    def volume_infos(self) -> list[VolumeInfo]:
        return [address.info for address in self.addresses()]

    def addresses(self) -> list[VolumeAddress]:
        """A drained worker that has gone took nothing with it, so its volumes are left out."""
        seated = {m.offer.seat: m for m in self.members.values() if m.offer.seat is not None}
        seats = max(seated, default=-1) + 1
        shares: list[tuple[str, str, Member | None]] = []
        if self.store and seats:
            for number in volume_numbers(self.store, max(seats, self.replicas)):
                folder = os.path.join(self.store, VOLUMES, str(number))
                shares.append((str(number), folder, seated.get(number % seats)))
        brought = [
            (*volume, m) for m in self.members.values() for volume in m.offer.volumes.items()
        ]
        return [
            VolumeAddress(VolumeInfo(name, m.name, m.rack, folder, m.state), m.url, m.offer.host)
            if m
            else VolumeAddress(VolumeInfo(name, folder=folder, state="offline"), "", None)
            for name, folder, m in shares + sorted(brought, key=lambda share: share[0])
            if m is None or m.alive or not m.draining
        ]


def _without(member: Member, taken: VolumeOffer) -> Member:
    offer = member.offer
    volumes = {name: folder for name, folder in offer.volumes.items() if name not in taken.volumes}
    seat = None if offer.seat == taken.seat else offer.seat
    return replace(member, offer=replace(offer, volumes=volumes, seat=seat))
