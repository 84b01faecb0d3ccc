"""Failures."""

import re
from collections import Counter
from random import Random

from nbmapreduce.course.material import PEOPLE, by_key, shuffled
from nbmapreduce.records.hashing import stable_hash

Payment = tuple[int, str, int]

_BAD = ["n/a", "", "-", "error {}", "{},5", "1.{}.3", "{} C"]


def users(random: Random) -> list[str]:
    return [f"{random.choice(PEOPLE)}{number}" for number in random.sample(range(10_000), 32)]


def readings(random: Random) -> list[str]:
    numbers = [f"{sign * random.uniform(0.1, 30):.1f}" for sign in (1, 1, 1, -1)]
    numbers += ["0", str(random.randint(1, 30))]
    every = numbers + [form.format(random.randrange(1000)) for form in _BAD]
    return shuffled(random, every + random.choices(every, k=random.randrange(6)))


def log(random: Random) -> list[Payment]:
    """Some payments are there twice, and two real ones have the same customer and amount."""
    people = random.sample(PEOPLE, 3)
    made = [(random.choice(people), random.randint(1, 50)) for _ in range(7)]
    ids = random.sample(range(100, 1000), len(made) + 1)
    payments = [(id, *payment) for id, payment in zip(ids, [*made, made[0]], strict=True)]
    return shuffled(random, payments + random.sample(payments, 4))


def groups(users: list[str]) -> dict[str, int]:
    return {user: stable_hash(user) % 2 for user in users}


def quality(readings: list[str]) -> dict[str, int]:
    return Counter("good" if re.fullmatch(r"-?\d+(\.\d+)?", text) else "bad" for text in readings)


def totals(log: list[Payment]) -> dict[str, int]:
    return by_key(((customer, amount) for _, customer, amount in set(log)), sum)
