"""Grep and the inverted index."""

import re
from collections import Counter
from random import Random
from string import ascii_lowercase

from nbmapreduce.course.material import WORDS, by_key, sentence, shuffled

Document = tuple[str, str]

_CATS = [
    *("the cat {}", "{} cat", "cat {}", "Cat, {}", "a CAT {}", "{} cat.", "{} (cat)", "{} cAt!"),
    *("{} catalogue", "a bobcat {}", "cats {}", "{} scatter", "{} cat5", "a {}", "bobcat {} cat"),
]


def cat_documents(random: Random) -> list[Document]:
    texts = [text.format(sentence(random, WORDS, 2)) for text in shuffled(random, _CATS)]
    return list(zip(shuffled(random, ascii_lowercase), texts, strict=False))


def documents(random: Random) -> list[Document]:
    words = random.sample(WORDS, 4)
    return [(name, sentence(random, words, 4)) for name in random.sample(ascii_lowercase, 10)]


def grep_cat(documents: list[Document]) -> list[Document]:
    return [(name, text) for name, text in documents if "cat" in re.split(r"\W", text.lower())]


def tidy_index(documents: list[Document]) -> dict[str, list[str]]:
    return by_key(((word, name) for name, text in documents for word in set(text.split())), sorted)


def ranked_index(documents: list[Document]) -> dict[str, list[tuple[str, int]]]:
    pairs = ((word, name) for name, text in sorted(documents) for word in text.split())
    return by_key(pairs, lambda names: Counter(names).most_common())
