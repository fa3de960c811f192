"""Labels that are probably slips of the hand for others."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

# Longer labels are not typed by hand.
LONGEST_TYPED = 80

_NUMBER = re.compile(r"-?\d+")
# The A of "A", "room A" or "roomA" counts things off, as a number does. So may any character of
# Chinese, Japanese or Korean, in which one is a word or a syllable.
_LONE_LETTER = re.compile(
    r"(?<![^\W\d_])[^\W\d_](?![^\W\d_])|(?<=[a-z])[A-Z](?![A-Za-z])|[\u3040-\ud7af]"
)


def is_one_slip(a: str, b: str) -> bool:
    """Whether one character is added, left out or changed, or two neighbours are swapped."""
    while a and a[:1] == b[:1]:
        a, b = a[1:], b[1:]
    is_swap = a[:2] == b[1::-1] and a[2:] == b[2:]
    return a != b and (a[1:] in (b, b[1:]) or a == b[1:] or is_swap)


def misspelling(suspects: Iterable[str], labels: Sequence[str]) -> tuple[str, str] | None:
    """The first suspect that is one slip away from one of the labels, and that label."""
    meant = dict(_near_pairs(suspects, labels))
    # Where sound labels are that close too, they are codes, such as "HHT" and "HTT".
    codes = {a for a, b in _near_pairs(set(meant.values()), labels) if b not in meant}
    return next((pair for pair in meant.items() if pair[1] not in codes), None)


def _near_pairs(suspects: Iterable[str], labels: Sequence[str]) -> Iterator[tuple[str, str]]:
    # Labels one slip apart share a shortening, so not every pair need be compared.
    by_shortening, numberings = collections.defaultdict(list), set()
    for suspect in filter(_is_typed, suspects):
        numberings.add(_numbers(suspect))
        for shortening in _shortenings(suspect):
            by_shortening[shortening].append(suspect)
    for label in labels if numberings else ():
        if _numbers(label) in numberings and len(label) <= LONGEST_TYPED:
            near = {s for short in _shortenings(label) for s in by_shortening.get(short, ())}
            yield from ((s, label) for s in sorted(near) if _is_mistyped(s, label))


def _is_typed(label: str) -> bool:
    is_word = len(label) > 1 and any(map(str.isalpha, label))
    return len(label) <= LONGEST_TYPED and (is_word or not label.isascii())


def _folded(label: str) -> str:
    """Without letter case, or full-width forms."""
    return unicodedata.normalize("NFKC", label).casefold()


def _numbers(label: str) -> tuple[int, ...]:
    return tuple(map(int, _NUMBER.findall(label[:LONGEST_TYPED])))


def _shortenings(label: str) -> set[str]:
    folded = _folded(label)
    return {folded[:i] + folded[i + 1 :] for i in range(len(folded) + 1)}


def _is_mistyped(a: str, b: str) -> bool:
    if _folded(a) == _folded(b):
        return a != b
    counts_off = _numbers(a) != _numbers(b) or _LONE_LETTER.sub("", a) == _LONE_LETTER.sub("", b)
    return not counts_off and max(len(a), len(b)) > 2 and is_one_slip(_folded(a), _folded(b))
