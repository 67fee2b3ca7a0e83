r"""Characters that a tokenizer splits between several tokens.

A token's label shows each byte of an incomplete UTF-8 character as \xNN. The labels around it hold
the other bytes, so the character can be found without the tokenizer.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

LOOSE_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")
MOST_PIECES = 4  # A UTF-8 character has up to four bytes.


class Character(NamedTuple):
    text: str  # A byte that completes no character stays \xNN.
    tokens: list[int]  # The positions of the tokens that hold its bytes.


def characters(labels: Sequence[str]) -> Iterator[Character]:
    """The characters that consecutive token labels spell."""
    encoded = [_bytes_of(label) for label in labels]
    owners = [position for position, own in enumerate(encoded) for _ in own]
    start = 0
    for character in b"".join(encoded).decode(errors="surrogateescape"):
        own = character.encode(errors="surrogateescape")
        tokens = sorted(set(owners[start : start + len(own)]))
        yield Character(own.decode(errors="backslashreplace"), tokens)
        start += len(own)


def named_pieces(labels: Sequence[str]) -> list[str]:
    """Consecutive token labels, in which the second of a character's three pieces is 猫(2/3)."""
    named = [""] * len(labels)
    for text, tokens in characters(labels):
        for number, token in enumerate(tokens, 1):
            named[token] += text if len(tokens) == 1 else f"{text}({number}/{len(tokens)})"
    return named


def named_prediction(labels: Sequence[str], position: int, predicted: str) -> str:
    """The label of a token that is predicted after `labels[position]`, with its character named.

    A piece keeps its bytes unless it ends a character, or is the piece that really comes next.
    """
    before = list(labels[max(0, position + 1 - MOST_PIECES) : position + 1])
    after = list(labels[position + 1 : position + 1 + MOST_PIECES])
    if after[:1] != [predicted]:
        after = [predicted]
    return named_pieces(before + after)[len(before)]


def joined(labels: Sequence[str]) -> str:
    """The running text of consecutive token labels."""
    return "".join(character.text for character in characters(labels)).replace("␣", " ")


def _bytes_of(label: str) -> bytes:
    # Python's surrogateescape stands for the byte NN by the code point U+DCNN.
    escaped = LOOSE_BYTE.sub(lambda found: chr(0xDC00 + int(found[1], 16)), label)
    return escaped.encode(errors="surrogateescape")
