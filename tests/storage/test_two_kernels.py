"""Two notebooks in one folder, each with a master that heals the store as it sees it."""

import pytest

from tests.kernel import Kernel
from tests.storage.helpers import chunk_files, eventually

COPIES = """sorted(
    sum(row["chunk"] == chunk and row["worker"] not in gone for row in cluster.relation("hb_chunk"))
    for chunk in info.chunks
)"""
REPAIRS = "[(repair.time, repair.text) for repair in mr.store().status().repairs]"


@pytest.mark.parametrize("loss", ["first.kill()", "mr.store().drain(first); first.kill()"])
def test_repairs_end_beside_an_idle_kernel_and_a_second_loss_is_survived(tmp_path, loss):
    store = tmp_path / "default-store"
    with Kernel(tmp_path) as idle, Kernel(tmp_path) as busy:
        started = idle.start("import nbmapreduce as mr; cluster = mr.start(workers=2, slots=1)")
        busy.run("""
            import nbmapreduce as mr
            cluster = mr.start(workers=3, slots=1)
            info = mr.from_items(range(1000), partitions=6).save("numbers")
            first, second, _ = cluster.workers
            gone = [first.name]
        """)
        idle.wait(started)

        def finish_a_pass(kernel):
            """A master's pass ends by removing the leases that have lapsed."""
            lapsed = store / "volumes/2/leases/0000000000000000.json"
            lapsed.parent.mkdir(exist_ok=True)
            lapsed.touch()
            kernel.run("cluster.relation('file')")  # which wakes it
            eventually(lambda: not lapsed.exists())

        eventually(lambda: len(list(store.glob("volumes/2/leases/*"))) == 2)  # both masters are up
        busy.run(loss)
        eventually(lambda: busy.value(COPIES) == [2] * 6)
        seen = []

        def repairs_have_stopped():
            for kernel in (idle, busy):
                finish_a_pass(kernel)
            seen.append([idle.value(REPAIRS), busy.value(REPAIRS), chunk_files(store)])
            assert len(seen) < 10, "the repairs go on"
            return len(seen) >= 3 and seen[-3] == seen[-1]

        eventually(repairs_have_stopped)
        assert busy.value(COPIES) == [2] * 6
        busy.run("second.kill()")
        assert busy.value("mr.load('numbers').sum()") == sum(range(1000))
