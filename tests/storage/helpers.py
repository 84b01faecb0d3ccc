import time
from collections import Counter
from pathlib import Path


def chunk_files(folder):
    return sorted(Path(folder).glob("volumes/*/chunks/*.arrow"))


def manifest_files(folder):
    return sorted(Path(folder).glob("volumes/*/tags/*/*.json"))


def copy_counts(folder):
    """The numbers of copies that occur."""
    return set(Counter(path.name for path in chunk_files(folder)).values())


def flip_bit(path, position=None, bit=0):
    with open(path, "r+b") as file:
        position = path.stat().st_size // 2 if position is None else position
        file.seek(position)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ 1 << bit]))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
