"""Telling from its layout what a corpus's text is: code, hard-wrapped prose, or not text at all."""

import re
import statistics
from collections.abc import Sequence

STRETCH = 2000  # Characters that are judged together.
MOST_STRETCHES = 1000  # A larger text is judged by this many, evenly spaced.
LONGEST_CODE_LINE = 160
CODE_LINE = re.compile(
    r"""
      [{}(\[]$ | [=(].*;$                                  # An open bracket, or a statement.
    | ^\s*[A-Za-z_][\w.\[\]]*\ ?[-+*:]?(=|<-)\ ?[^\s=]     # An assignment.
    | ^\s*(\w+\ ){0,2}[\w.]+\(.*\)\ ?(:|->.*)?$            # A call, or a function's head.
    | ^\s*(import\ [\w.]+$ | from\ [\w.]+\ import\  | \#include | \#define)
    | ^\s*(SELECT|FROM|WHERE|JOIN|CREATE|ALTER)\ .*[a-z] | [a-z]_[a-z].*;$
    | ^\s*<\w.*</\w+>$                                     # A tag and its end.
    | ^(\ \ |\t).*([={}$] | \)\)$ | \w\( | [a-z]_[a-z] | </\w+>$)  # Indented, with symbols.
    | ^(\ \ |\t)\s*(-\ )?[a-z][\w-]*:(\ |$)                # A nested key.
    """,
    re.VERBOSE,
)
# The start of a record that a program wrote, and what such a record holds.
RECORDS = {
    "token ids": re.compile(r"\[[\d,\s]+\]$|\d+(,? ?\b\d+){7,}$"),
    "conversations": re.compile(r"""\[\s*\{\s*["'](role|content|from|value)["']\s*:"""),
    "JSON records": re.compile(r"""\{\s*"[^"\n]+"\s*:.*\}\s*$"""),
}


def holds_code(text: str) -> bool:
    """Whether some stretch of a text is source code, so that its lines must stay as they are."""
    step = max(STRETCH, len(text) // MOST_STRETCHES)
    return any(_is_code(text[start : start + STRETCH]) for start in range(0, len(text), step))


def _is_code(stretch: str) -> bool:
    if "\n```" in stretch:
        return True
    lines = [line.rstrip() for line in stretch.split("\n") if line.strip()]
    n_code = sum(1 for line in lines if len(line) <= LONGEST_CODE_LINE and CODE_LINE.search(line))
    return n_code >= max(3, len(lines) / 4)


def is_hard_wrapped(text: str) -> bool:
    """Whether a text's lines were broken to fit a width.

    Most lines then stop in mid-sentence, just where the next line's first word would not fit.
    """
    lines = [line.rstrip() for line in text[: 10**6].split("\n")[:5000]]
    pairs = [(line, after) for line, after in zip(lines, lines[1:], strict=False) if line and after]
    if len(pairs) < 10:
        return False
    width = statistics.quantiles([len(line) for line, _ in pairs], n=10)[-1]
    broken = sum(
        len(line) + 1 + len(after.split()[0]) > 0.85 * width and line[-1] not in '.!?"”'
        for line, after in pairs
    )
    return width <= 130 and broken > 0.6 * len(pairs)


def kind_of_records(texts: Sequence[str]) -> str | None:
    """What the first texts hold, if all of them are a program's records and not text."""
    sample = [text.strip() for text in texts[:50] if text.strip()]
    for kind, pattern in RECORDS.items():
        if sample and all(pattern.match(text) for text in sample):
            return kind
    return None
