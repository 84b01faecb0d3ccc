"""Term vectors and the reverse link graph."""

from collections import Counter
from random import Random
from urllib.parse import urlsplit

from nbmapreduce.course.material import PAGES, WORDS, by_key, only_best, shuffled

Links = list[tuple[str, list[str]]]


def pages(random: Random) -> list[tuple[str, str]]:
    """One host's best word is the rarest on each of its pages. Another's is on one page only."""
    words = iter(shuffled(random, WORDS))
    spread, loud, common = next(words), next(words), next(words)
    texts = [("zoo", [spread, *[next(words) for _ in range(6)] * 2]) for _ in range(4)]
    texts += [("bank", [loud] * 4), ("bank", [common]), ("bank", [common, next(words)])]
    urls = (f"https://{host}.example/{page}" for (host, _), page in zip(texts, PAGES, strict=False))
    joined = (" ".join(shuffled(random, text)) for _, text in texts)
    return shuffled(random, zip(urls, joined, strict=True))


def site(random: Random) -> Links:
    """It has a cycle, a page that nobody links to, and one with no links at all."""
    lonely, unseen, end, one, other, *rest = shuffled(random, PAGES)
    links = {page: {*random.sample([one, other, *rest], 3)} - {page} for page in rest}
    links |= {lonely: set(), end: set(), unseen: {one, end}, one: {other}, other: {one, end}}
    return shuffled(random, ((page, shuffled(random, sorted(to))) for page, to in links.items()))


def best_word(pages: list[tuple[str, str]]) -> dict[str | None, str]:
    pairs = ((urlsplit(url).hostname, word) for url, text in pages for word in text.split())
    return by_key(pairs, lambda words: only_best(words, words.count))


def in_degrees(site: Links) -> dict[str, int]:
    return {page: 0 for page, _ in site} | Counter(to for _, links in site for to in links)


def mutual(site: Links) -> set[tuple[str, str]]:
    links = {(page, to) for page, targets in site for to in targets}
    return {(page, to) for page, to in links if page < to and (to, page) in links}
