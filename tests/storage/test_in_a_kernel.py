from tests.kernel import Kernel
from tests.storage.helpers import chunk_files, eventually

SAVE = """
import dataclasses, enum
import nbmapreduce as mr
import settings, vault

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    colour: Colour

    def doubled(self):
        return 2 * self.x

@dataclasses.dataclass
class Safe:
    vault: int

API_KEY = "hunter2-of-a-cell"
settings.TOKEN = "hunter2-of-a-module"

class Client:
    def fetch(self, n):
        return n if API_KEY and settings.TOKEN and vault.KEY else None

numbers = mr.from_items(range(4), partitions=2).map(lambda n: Client().fetch(n))
numbers.map(lambda n: {n}).save("sets")
numbers.map(lambda n: {"vault", n}).save("a-word-like-a-module")
numbers.map(lambda n: ("vault", lambda: n)).save("a-word-beside-a-function")
numbers.map(lambda n: Safe(n)).save("a-field-like-a-module")
numbers.map(lambda n: settings.Unit(n)).save("units")
points = numbers.map(lambda n: Point(n, Colour.RED))
points.save("points")
points.map(lambda point: (point, point.x)).save_index("by-point")
"""

LOAD = """
import nbmapreduce as mr

index = mr.load_index("by-point")
points = mr.load("points").collect()
print([point.doubled() for point in points], points[0], index[points[3]])
print(mr.load("points").map(lambda point: (point.colour, point.doubled())).group_by_key().collect())
print(mr.load("sets").collect(), mr.load("units").map(lambda unit: unit.n).collect())
"""

SETTINGS = """
TOKEN = None

class Unit:
    def __init__(self, n):
        self.n = n
"""

KILL_A_HOLDER = """
holder = cluster.relation("hb_chunk")[0]["worker"]
next(worker for worker in cluster.workers if worker.name == holder).kill()
"""


def test_a_new_kernel_loads_instances_saved_without_secrets_and_watches_healing(tmp_path):
    (tmp_path / "settings.py").write_text(SETTINGS)
    (tmp_path / "vault.py").write_text("KEY = 'hunter2-in-a-source'")
    with Kernel(tmp_path) as kernel:
        kernel.run(SAVE)
    (tmp_path / "settings.py").unlink()
    stored = [path.read_bytes() for path in chunk_files(tmp_path / "default-store")]
    assert stored and not any(b"hunter2" in data for data in stored)
    with Kernel(tmp_path) as kernel:
        kernel.run("import nbmapreduce as mr; cluster = mr.start(workers=3, slots=1)")
        assert kernel.run(LOAD).stdout.splitlines() == [
            "[0, 2, 4, 6] Point(x=0, colour=<Colour.RED: 1>) [3]",
            "[(<Colour.RED: 1>, [0, 2, 4, 6])]",
            "[{0}, {1}, {2}, {3}] [0, 1, 2, 3]",
        ]
        view = kernel.run("mr.store().watch()", interactive=True)
        kernel.run(KILL_A_HOLDER)

        def shows_healing():
            kernel.run("pass")
            return all(word in view.displays[-1]["text/html"] for word in ("offline", "Copied"))

        eventually(shows_healing)
