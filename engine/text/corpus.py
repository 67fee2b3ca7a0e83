"""Unlabelled text as documents: the units that go whole to training or to held-out text."""

import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from engine.core.errors import InputError
from engine.paths import BUNDLED, BUNDLED_CORPUS
from engine.text.labelled import choose_text_column
from engine.text.tables import MAX_BYTES, read_table, read_text

PLAIN_SUFFIXES = (".txt", ".md", ".text", ".raw")
SHORTEST_DOCUMENT = 2000  # Characters. Shorter texts are joined to their neighbours.
FEWEST_DOCUMENTS = 200  # A text longer than this share of the corpus is cut into passages.
SHORTEST_DUPLICATE = 20  # Shorter lines, such as headings, repeat in any text.


@dataclass(frozen=True)
class Corpus:
    name: str
    documents: list[str]
    notes: list[str]


def read_corpus(source: str, part: str | None = None, text_column: str | None = None) -> Corpus:
    path = Path(source)
    name = path.name if path.is_absolute() else source
    notes: list[str] = []
    if source == BUNDLED_CORPUS:
        name, path = f"{source} (model-generated)", BUNDLED / "corpus" / "english.jsonl"
        source = str(path)
    if not (text_column or part) and (files := _plain_files(path)):
        if sum(file.stat().st_size for file in files) > MAX_BYTES:
            raise InputError(f"{name} is larger than the limit of {MAX_BYTES // 10**6} MB.")
        texts = ["\n".join(_paragraphs(read_text(file), notes)) for file in files]
        notes.append(f"Read {len(files):,} text file(s), and no other kind.")
    elif path.is_file() and path.suffix.lower() in (*PLAIN_SUFFIXES, "") and not text_column:
        texts = _paragraphs(read_text(path), notes)
    else:
        table = read_table(source, part, [text_column] if text_column else [])
        texts, notes = table.columns[choose_text_column(table, text_column)], list(table.notes)
    texts = [text.rstrip() for text in texts if text.strip()]
    keys = (text if len(text) >= SHORTEST_DUPLICATE else n for n, text in enumerate(texts))
    distinct = list(dict(zip(keys, texts, strict=True)).values())
    if not distinct:
        raise InputError(f"{name} has no text.")
    if len(distinct) < len(texts):
        notes.append(f"Left out {len(texts) - len(distinct):,} repeat(s) of an earlier text.")
    return Corpus(name, list(_documents(distinct)), list(dict.fromkeys(notes)))


def _plain_files(folder: Path) -> list[Path]:
    """A folder's text files. A README beside tables marks a dataset, not a folder of texts."""
    found = [
        file
        for file in sorted(folder.rglob("*") if folder.is_dir() else ())
        if file.suffix.lower() in PLAIN_SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and file.is_file()
    ]
    return found if any(file.stem.lower() not in ("readme", "license") for file in found) else []


def _paragraphs(text: str, notes: list[str]) -> list[str]:
    """A file's lines or, where they were broken to fit a width, its paragraphs."""
    lines = [line.rstrip() for line in text.split("\n")]
    if not _is_hard_wrapped(lines[:5000]):
        return [line for line in lines if line]
    notes.append("Joined hard-wrapped lines into paragraphs.")
    return [" ".join(block.split()) for block in re.split(r"\n\n+", "\n".join(lines))]


def _is_hard_wrapped(lines: list[str]) -> bool:
    """Most lines that another follows stop in mid-sentence, where its first word would not fit."""
    pairs = [(line, after) for line, after in zip(lines, lines[1:], strict=False) if line and after]
    if len(pairs) < 10:
        return False
    width = statistics.quantiles([len(line) for line, _ in pairs], n=10)[-1]
    broken = sum(
        len(line) + 1 + len(after.split()[0]) > 0.85 * width and line[-1] not in '.!?"”'
        for line, after in pairs
    )
    return width <= 130 and broken > 0.6 * len(pairs)


def _documents(texts: list[str]) -> Iterator[str]:
    longest = max(2 * SHORTEST_DOCUMENT, sum(map(len, texts)) // FEWEST_DOCUMENTS)
    pending: list[str] = []
    size = 0
    for text in texts:
        for passage in _passages(text, longest):
            pending.append(passage)
            size += len(passage)
            if size >= SHORTEST_DOCUMENT:
                yield "\n".join(pending)
                pending, size = [], 0
    if pending:
        yield "\n".join(pending)


def _passages(text: str, longest: int) -> Iterator[str]:
    start = 0
    while len(text) - start > longest:
        space = text.rfind(" ", start + longest // 2, start + longest)
        end = space if space > 0 else start + longest
        yield text[start:end]
        start = end
    yield text[start:]
