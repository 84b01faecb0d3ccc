"""Word count."""

from collections import Counter
from random import Random

from nbmapreduce.course.material import WORDS, by_key, only_best, sentence, shuffled


def lines(random: Random) -> list[str]:
    """No two of the words share both a first letter and a length."""
    words = list({(word[0], len(word)): word for word in shuffled(random, WORDS)}.values())
    stammer = " ".join([random.choice(words)] * 2)
    return shuffled(random, [stammer, *(sentence(random, words, 3) for _ in range(15))])


def repetitive_lines(random: Random) -> list[str]:
    words = random.sample(WORDS, 4)
    return [sentence(random, words, 4) for _ in range(16)]


def word_lengths(lines: list[str]) -> dict[int, int]:
    return Counter(map(len, " ".join(lines).split()))


def longest_by_letter(lines: list[str]) -> dict[str, str]:
    pairs = ((word[0], word) for word in " ".join(lines).split())
    return by_key(pairs, lambda words: only_best(words, len))


def word_count(lines: list[str]) -> dict[str, int]:
    return Counter(" ".join(lines).split())
