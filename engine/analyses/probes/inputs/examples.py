"""What a probe run classifies: whole texts, or words or tokens aligned by their offsets."""

import functools
import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from engine.activations.tokens import Tokens, leading_part, tokenize
from engine.analyses.probes.config import ProbeConfig
from engine.core.cache import Cache, content_key
from engine.core.errors import InputError
from engine.model.model import Model
from engine.text.annotated import Annotated
from engine.text.corpus import passages
from engine.text.labelled import MAX_CLASSES, Labelled, class_key
from engine.text.rules import rule_labels
from engine.text.tables import listing

ALIGNED_TEXTS = 30  # Kept to show the alignment.
LOOK_AROUND = (
    50_000  # Characters beside the tokens in which a quote or a bracket may open or close.
)
PASSAGE_CHARACTERS_PER_TOKEN = 3  # Prose has more, so few passages are cut.
Unit = tuple[int, int, str, tuple[str, ...]]  # Its first token, its end, its text and its labels.


@dataclass(frozen=True)
class Examples:
    unit: str  # text, row, word or token.
    names: list[str]
    members: Bool[Tensor, "label example"]
    text_of: Int[Tensor, " example"]
    identical: Int[Tensor, " text"]  # One id for all the texts that the model sees as identical.
    groups: list[str] | None  # By text, as are `lines`.
    lines: list[int]
    columns: tuple[str | None, str, str | None]
    rows_read: int
    data_hash: str
    notes: list[str]
    tokens: Tokens | None = None
    places: Int[Tensor, "example 3"] | None = None  # A sequence, a first position and an end.
    truncated: int = 0
    alignment: pd.DataFrame = field(default_factory=pd.DataFrame)
    # What near copies and twins are found from, by text. A matrix has its layers and no texts.
    texts: list[str] | None = None
    matrices: Sequence[Float[Tensor, "text feature"]] = ()
    classes: list[str] | None = None  # In the first label column.
    others: dict[str, list[str]] = field(default_factory=dict)  # The file's other columns.


def membership(labels: Sequence[Sequence[str]]) -> tuple[list[str], Bool[Tensor, "label example"]]:
    names = sorted({name for some in labels for name in some}, key=class_key)
    if len(names) > 3 * MAX_CLASSES:
        message = f"There are {len(names):,} labels; the limit is {3 * MAX_CLASSES}."
        raise InputError(message, "label_column")
    numbers = {name: n for n, name in enumerate(names)}
    pairs = [(numbers[name], row) for row, some in enumerate(labels) for name in some]
    members = torch.zeros(len(names), len(labels), dtype=torch.bool)
    members[tuple(torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T)] = True
    return names, members


def labelled_examples(columns: list[Labelled], identical: Tensor, unit: str) -> Examples:
    """One example per row. With several label columns, a label is named column=class."""
    data = columns[0]
    labels: list[Sequence[str]] = [[label] for label in data.labels]
    if len(columns) > 1:
        named = ([f"{c.columns[1]}={label}" for label in c.labels] for c in columns)
        labels = list(zip(*named, strict=True))
    data_hash = content_key(data.texts, *(c.labels for c in columns), data.groups)
    return Examples(
        unit,
        *membership(labels),
        torch.arange(len(labels)),
        identical,
        data.groups,
        data.lines,
        data.columns,
        data.rows_read,
        data_hash,
        list(dict.fromkeys(note for column in columns for note in column.notes)),
        texts=data.texts,
        classes=data.labels,
        others=data.others,
    )


def text_examples(
    columns: list[Labelled], config: ProbeConfig, model: Model, cache: Cache
) -> Examples:
    data, limit = columns[0], token_limit(config, model, cache)
    tokens = tokenize(model, data.texts, limit, config.bos, cache)
    if empty := [data.lines[row] for row in torch.where(tokens.lengths == 0)[0]]:
        raise InputError(f"The text on line {listing(empty)} gives this model no tokens.")
    return _cut(
        labelled_examples(columns, tokens.of_text, "text"), tokens, tokens.whole_texts, limit
    )


def token_limit(config: ProbeConfig, model: Model, cache: Cache) -> int:
    """How many of a text's tokens are read."""
    return min(config.max_tokens, model.shape(cache).context - config.bos)


def _cut(examples: Examples, tokens: Tokens, places: Tensor, limit: int) -> Examples:
    count, notes = int(tokens.is_cut.sum()), list(examples.notes)
    if count:
        notes.append(f"Cut {count} text(s) to their first {limit} tokens.")
    return replace(examples, tokens=tokens, places=places, truncated=count, notes=notes)


def token_examples(data: Annotated, config: ProbeConfig, model: Model, cache: Cache) -> Examples:
    """Texts, or a battery's passages, are taken in random order up to `max_examples`."""
    limit = token_limit(config, model, cache)
    pieces = _pieces(data, config, limit)
    found: dict[int, list[Unit]] = {}
    seen: dict[int, str] = {}
    size = 0
    for number in random.Random(config.seed).sample(range(len(pieces)), len(pieces)):
        if size >= config.max_examples:
            break
        row, span = pieces[number]
        text = data.texts[row][span]
        offsets = model.offsets(leading_part(model, text, limit))[:limit]
        in_whole = [(span.start + start, span.start + end) for start, end in offsets]
        if units := list(_units(data, row, in_whole, config.battery)):
            found[number], seen[number] = units, text[: offsets[-1][1]]
            size += len(units)
    if not found:
        raise InputError("No labelled word or token lies within the first max_tokens of its text.")
    taken, notes = sorted(found), list(data.notes)
    rows = [pieces[number][0] for number in taken]
    in_passages = len(pieces) > len(data.texts)
    if size >= config.max_examples and len(taken) < len(pieces):
        kind = "passages" if in_passages else "texts"
        notes.append(f"Took {len(taken):,} of {len(pieces):,} {kind} at random: see max_examples.")
    texts = [data.texts[row][pieces[number][1]] for row, number in zip(rows, taken, strict=True)]
    tokens = tokenize(model, texts, limit, config.bos, cache)
    flat = [(n, *unit) for n, number in enumerate(taken) for unit in found[number]]
    text_of, starts, ends = torch.tensor([unit[:3] for unit in flat]).T
    if shared := int(((starts[1:] < ends[:-1]) & (text_of.diff() == 0)).sum()):
        notes.append(f"{shared:,} word(s) share a token with the word before.")
    places = torch.stack([tokens.of_text[text_of], starts + tokens.first, ends + tokens.first], 1)
    groups = [data.groups[row] for row in rows] if data.groups else None
    if in_passages:  # Those of one text stay on one side of the split.
        groups = [(data.groups and data.groups[row]) or f"text {row}" for row in rows]
    token_label = functools.cache(model.token_label)
    shown = [
        {
            "line": data.lines[rows[n]],
            "position": start,
            "word": word,
            "tokens": list(map(token_label, tokens.sequences[sequence][a:b].tolist())),
            "labels": list(labels),
        }
        for (n, start, _, word, labels), (sequence, a, b) in zip(flat, places.tolist(), strict=True)
        if n < ALIGNED_TEXTS
    ]
    examples = Examples(
        "word" if data.words else "token",
        *membership([unit[-1] for unit in flat]),
        text_of,
        tokens.of_text,
        groups,
        [data.lines[row] for row in rows],
        data.columns,
        len(data.texts),
        content_key(texts, flat, groups),
        notes,
        alignment=pd.DataFrame(shown),
        texts=[seen[number] for number in taken],
    )
    return _cut(examples, tokens, places, limit)


def _pieces(data: Annotated, config: ProbeConfig, limit: int) -> list[tuple[int, slice]]:
    """What the model may read in one pass, each as a text's row and a slice of that text."""
    if not (config.battery and config.whole_texts):
        return [(row, slice(0, None)) for row in range(len(data.texts))]
    longest = PASSAGE_CHARACTERS_PER_TOKEN * limit
    return [(row, span) for row, text in enumerate(data.texts) for span in passages(text, longest)]


def _units(
    data: Annotated, row: int, offsets: list[tuple[int, int]], by_rule: bool
) -> Iterator[Unit]:
    """One text's labelled words or tokens.

    A token belongs to each span with which it shares a character that is not white space.
    """
    text = data.texts[row]
    trimmed = [_trim(text, *offset) for offset in offsets]
    starts, ends = [start for start, _ in trimmed], [end for _, end in trimmed]
    labels: list[dict[str, None]] = [{} for _ in offsets]
    for span in data.spans[row]:
        start, end = _trim(text, span.start, span.end)
        first, last = bisect_right(ends, start), bisect_left(starts, end)
        if data.words and first < last and end <= ends[-1]:  # A word that the cut splits is lost.
            yield first, last, text[start:end], span.labels
        for own in labels[first:last]:
            own |= dict.fromkeys(span.labels)
    if not data.words:
        found = _ruled(text, trimmed) if by_rule else map(tuple, labels)
        for n, ((start, end), some) in enumerate(zip(trimmed, found, strict=True)):
            yield n, n + 1, text[start:end], some


def _ruled(text: str, tokens: list[tuple[int, int]]) -> Iterator[tuple[str, ...]]:
    """The rules' labels for a stretch of a text. Quotes and brackets are paired along its lines."""
    if not tokens:
        return iter(())
    start, end = tokens[0][0], max(end for _, end in tokens)
    earliest = max(0, start - LOOK_AROUND)
    first = max(earliest, text.rfind("\n", earliest, start) + 1)
    line_end = text.find("\n", end, end + LOOK_AROUND)
    lines = text[first : line_end if line_end >= 0 else end + LOOK_AROUND]
    return rule_labels(lines, [(a - first, b - first) for a, b in tokens])


def _trim(text: str, start: int, end: int) -> tuple[int, int]:
    start = end - len(text[start:end].lstrip())
    return start, start + len(text[start:end].rstrip())
