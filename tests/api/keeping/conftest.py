import pytest


class Calls:
    """Counts calls across processes, by a line for each in a file."""

    def __init__(self, path):
        self.path = path
        path.write_text("")

    def counted(self, function):
        path = str(self.path)

        def call(record):
            with open(path, "a") as log:
                log.write("call\n")
            return function(record)

        return call

    def take(self):
        """How many there were since the last time."""
        count = len(self.path.read_text().splitlines())
        self.path.write_text("")
        return count


@pytest.fixture
def calls(tmp_path):
    import nbmapreduce as mr

    with mr.options(backups=False):
        yield Calls(tmp_path / "calls.log")


@pytest.fixture
def service():
    from tests.api.keeping.service import Service

    yield (running := Service())
    running.close()
