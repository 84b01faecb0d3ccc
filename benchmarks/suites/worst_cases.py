"""Jobs built to lose on columns: compiled against uncompiled, in time and in peak memory."""

import functools
import math
import time

import nbmapreduce as mr
from benchmarks.engines import start_nbmapreduce
from benchmarks.suite import SLOTS, Figure
from benchmarks.suites.imperative import COMPILED_AT_MOST
from benchmarks.suites.memory import ALLOWANCE_MB, BUDGET_MB, peak_of_this_process

REPEATS = 3
ENOUGH = 2.0  # seconds; a longer run is not repeated


def run_case(bench, case, compile):
    """The answer, the shortest time, and the highest peak of a task process in MB."""
    cluster = start_nbmapreduce(bench, memory=f"{BUDGET_MB}MB")
    with cluster, mr.options(compile=compile, progress=False):
        mr.read_text(bench.data / "edges").filter(lambda line: not line).count()  # warms up
        times = []
        while len(times) < REPEATS and sum(times) < ENOUGH:
            started = time.perf_counter()
            answer = case(bench).sum()
            times.append(time.perf_counter() - started)
        peaks = dict(mr.from_items(range(4 * SLOTS), 4 * SLOTS).map(peak_of_this_process).collect())
    assert len(peaks) == SLOTS
    return answer, min(times), max(peaks.values())


def compared(case):
    """Make a measure of a function that declares a Dataset of integers."""

    @functools.wraps(case)
    def measure(bench):
        expected, plain_seconds, plain_peak = run_case(bench, case, compile=False)
        answer, seconds, peak = run_case(bench, case, compile=True)
        assert answer == expected, f"{answer} compiled, {expected} uncompiled"
        yield Figure(
            f"{case.__name__}: compiled time over uncompiled",
            seconds / plain_seconds,
            at_most=COMPILED_AT_MOST,
            detail=f"{seconds:.2f} s against {plain_seconds:.2f} s",
        )
        yield Figure(
            f"{case.__name__}: peak of a task process",
            peak,
            at_most=BUDGET_MB + ALLOWANCE_MB,
            unit="MB",
            detail=f"{plain_peak:.0f} MB uncompiled",
        )

    return measure


def numbers(count):
    return mr.from_items(range(count), SLOTS)


def long_texts(bench, count, size):
    with open(bench.data / "text" / "0.txt") as file:
        start = file.read(size).replace("\n", " ")
    return mr.from_items([f"{number} {start}" for number in range(count)], SLOTS)


def early_divisor(bench):
    """Python stops at the first of 2,998 divisors."""
    evens = numbers(bench.scaled(100_000)).map(lambda n: 2 * n)
    return evens.map(lambda n: int(any(n % d == 0 for d in range(2, 3000))))


def early_keyword(bench):
    """Nearly every line has one of the first few of 500 keywords."""
    keywords = [*"aeiou", *(f"keyword{number}" for number in range(495))]
    lines = mr.read_text(bench.data / "docs")
    return lines.filter(lambda line: any(k in line for k in keywords)).map(len)


def early_return(bench):
    """A loop over a million candidates that returns within seven."""

    def next_multiple(n):
        for step in range(1_000_000):
            if (n + step) % 7 == 0:
                return step
        return -1

    return numbers(bench.scaled(1_000_000)).map(next_multiple)


def one_long_loop(bench):
    """One record in 100,000 loops 500,000 times, and the rest twice at most."""

    def walk(n):
        left, total = 500_000 if n % 100_000 == 77 else n % 3, 0
        while left > 0:
            total = (total * 31 + left) % 1009
            left -= 1
        return total

    return numbers(bench.scaled(400_000)).map(walk)


def one_long_group(bench):
    """A reducer that carries state, where one key holds half of the values."""

    def walk(values):
        state = 0
        for value in sorted(values):
            state = (state * 31 + value) % 1009
        return state

    pairs = numbers(bench.scaled(1_000_000)).map(lambda n: (n % 2 * (n % 100_000), n))
    return pairs.group_by_key().map_values(walk).values()


def late_overflow(bench):
    """A product that outgrows 64 bits in the last rounds of its loop."""

    def product(n):
        result = n + 1
        for factor in range(2, 24):
            result *= factor
        return result % 1_000_003

    return numbers(bench.scaled(300_000)).map(product)


def huge_integers(bench):
    """Integers of hundreds of digits, between steps that suit columns."""
    huge = numbers(bench.scaled(300_000)).map(lambda n: (n + 2) ** 40 + math.factorial(n % 100))
    return huge.filter(lambda n: n % 3 != 0).map(lambda n: n % 1009)


def search_in_long_text(bench):
    """Each word of one 85 KB text refers to the whole text."""
    places = long_texts(bench, 1, 85_000).flat_map(lambda s: [(w, s.find(w)) for w in s.split()])
    return places.values()


def scan_of_long_texts(bench):
    """A few texts of 200 KB, a character at a time."""

    def longest_word(text):
        longest = length = 0
        for character in text:
            length = 0 if character == " " else length + 1
            if length > longest:
                longest = length
        return longest

    return long_texts(bench, bench.scaled(40), 200_000).map(longest_word)


def growing_text(bench):
    """A string that is built by appending, and is large only while its record is in hand."""

    def pad(n):
        text = ""
        for _ in range(50):
            text += str(n) * 100
        return text.count("7")

    return numbers(bench.scaled(40_000)).map(pad)


CASES = [early_divisor, early_keyword, early_return, one_long_loop, one_long_group]
CASES += [late_overflow, huge_integers, search_in_long_text, scan_of_long_texts, growing_text]
MEASURES = [compared(case) for case in CASES]
