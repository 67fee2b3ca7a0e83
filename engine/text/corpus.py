"""Unlabelled text as documents: the units that go whole to training or to held-out text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from engine.core.config import CorpusConfig
from engine.core.errors import InputError
from engine.paths import BUNDLED_CORPUS
from engine.text.cells import fold, listing
from engine.text.corpus_files import (
    BUNDLED_FILE,
    PLAIN_SUFFIXES,
    SOURCE_SUFFIXES,
    text_files,
    visible_files,
)
from engine.text.corpus_layout import holds_code, is_hard_wrapped, kind_of_records
from engine.text.files import MAX_BYTES, read_text, suffix_of
from engine.text.roles import choose_text_column
from engine.text.tables import read_table

SHORTEST_DOCUMENT = 2000  # Characters. Shorter texts are joined to their neighbours.
FEWEST_DOCUMENTS = 200  # A text longer than this share of the corpus is cut into passages.
SHORTEST_DUPLICATE = 20  # Shorter lines, such as headings, repeat in any text.
# These separate documents whatever the model. A model's own special tokens do so too.
SEPARATORS = ("<|endoftext|>", "<|startoftext|>", "<|end_of_text|>", "<|begin_of_text|>")
KEPT_CODE = "Found code, and kept its lines as they are."


@dataclass(frozen=True)
class Corpus:
    name: str
    documents: list[str]
    notes: list[str]


def corpus_of(config: CorpusConfig) -> Corpus:
    """The corpus that a run's settings name."""
    return read_corpus(config.corpus, config.part, config.text_column, config.encoding)


def read_corpus(
    source: str, part: str | None = None, text_column: str | None = None, encoding: str = "utf-8"
) -> Corpus:
    """Read a text file, a folder of them, a table or a dataset, and cut it into documents."""
    path = Path(source)
    name = path.name if path.is_absolute() else source
    if source == BUNDLED_CORPUS:
        name = f"{source} (model-generated)"
        source, path, encoding = str(BUNDLED_FILE), BUNDLED_FILE, "utf-8"
    notes: list[str] = []
    files = visible_files(path) if path.is_dir() and not (text_column or part) else []
    is_text_file = path.is_file() and suffix_of(path) in (*PLAIN_SUFFIXES, *SOURCE_SUFFIXES, "")
    if text_files(files):
        texts = _folder_texts(name, files, encoding, notes)
    elif is_text_file and not (text_column or part):
        texts = _file_texts(path, encoding, notes)
    else:
        texts = _table_texts(source, part, text_column, encoding, notes)

    texts, separator_notes = split_at(texts, SEPARATORS)
    texts = _distinct(texts, notes)
    if not texts:
        raise InputError(f"{name} has no text.", "corpus")
    longest = max(2 * SHORTEST_DOCUMENT, sum(map(len, texts)) // FEWEST_DOCUMENTS)
    documents = [text[span] for text in texts for span in passages(text, longest)]
    if not separator_notes:  # Otherwise the corpus has said where its documents end.
        documents = joined(documents, SHORTEST_DOCUMENT, SHORTEST_DOCUMENT)
    return Corpus(name, documents, list(dict.fromkeys(notes + separator_notes)))


def split_at(texts: list[str], separators: Iterable[str]) -> tuple[list[str], list[str]]:
    """The texts, cut wherever they hold a separator, and a note if any does."""
    pattern = re.compile("|".join(map(re.escape, sorted(separators, key=len, reverse=True))))
    found = [separator for text in texts for separator in pattern.findall(text)]
    if not found:
        return texts, []
    pieces = [piece.strip("\n") for text in texts for piece in pattern.split(text) if piece.strip()]
    kinds = listing(dict.fromkeys(found))
    return pieces, [f"Ended a document at each of {len(found):,} separator(s): {kinds}."]


def passages(text: str, longest: int) -> Iterator[slice]:
    """Slices of at most `longest` characters that cover a text, cut at spaces if it has any."""
    start = 0
    while len(text) - start > longest:
        space = text.rfind(" ", start + longest // 2, start + longest)
        end = space if space > 0 else start + longest
        yield slice(start, end)
        start = end
    yield slice(start, len(text))


def joined(texts: list[str], shortest: int, aim: int) -> list[str]:
    """The texts, with each one under `shortest` characters joined to the next ones up to `aim`."""
    groups: list[list[str]] = []
    missing = 0
    for text in texts:
        if missing > 0:
            groups[-1].append(text)
            missing -= len(text)
        else:
            groups.append([text])
            missing = aim - len(text) if len(text) < shortest else 0
    return ["\n".join(group) for group in groups]


def _folder_texts(name: str, files: list[Path], encoding: str, notes: list[str]) -> list[str]:
    """One text for each prose or source file."""
    wanted = text_files(files)
    if sum(file.stat().st_size for file in wanted) > MAX_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_BYTES // 10**6} MB.", "corpus")
    texts = ["\n".join(_file_texts(file, encoding, notes)) for file in wanted]
    notes.append(f"Read {len(wanted):,} text file(s).")
    if others := set(files).difference(wanted):
        kinds = listing(sorted({file.suffix or file.name for file in others}))
        notes.append(f"Left out {len(others):,} file(s) of other kinds: {kinds}.")
    return texts


def _file_texts(path: Path, encoding: str, notes: list[str]) -> list[str]:
    """A file's lines or paragraphs. A file with code or separators is one text."""
    text = read_text(path, encoding)
    if suffix_of(path) in SOURCE_SUFFIXES:
        return [text]
    _refuse_records(path.name, text[: 10**6].split("\n")[:-1])
    if holds_code(text):
        notes.append(KEPT_CODE)
        return [text]
    lines = [line.rstrip() for line in text.split("\n")]
    if is_hard_wrapped(text):
        notes.append("Joined hard-wrapped lines into paragraphs.")
        lines = [" ".join(block.split()) for block in re.split(r"\n\n+", "\n".join(lines))]
    lines = [line for line in lines if line]
    if any(separator in text for separator in SEPARATORS):
        return ["\n".join(lines)]
    return lines


def _table_texts(
    source: str, part: str | None, text_column: str | None, encoding: str, notes: list[str]
) -> list[str]:
    """One text for each row. Rows that are the lines of a program are one text."""
    expected = [text_column] if text_column else []
    table = read_table(source, part, expected, encoding, trim=False)
    if not text_column and "text" not in map(fold, table.columns.keys() - table.structured):
        for name in sorted(table.structured):  # Another column may hold only a title or an id.
            if kind_of_records(table.columns[name]) != "JSON records":
                _refuse_records(f"Column {name!r}", table.columns[name])
    column = choose_text_column(table, text_column)
    cells = table.columns[column]
    if not text_column:
        _refuse_records(f"Column {column!r}", cells)
    notes += table.notes
    sample = cells[:: max(1, len(cells) // 1000)]
    if holds_code("\n".join(cell[:2000] for cell in sample)):
        if any("\n" in cell.rstrip() for cell in cells):
            return cells
        notes.append(KEPT_CODE)
        return ["\n".join(cell.rstrip("\n") for cell in cells)]
    if table.separator or source.lower().endswith(".xlsx"):  # Cells there pick up stray spaces.
        return [cell.strip() for cell in cells]
    return cells


def _refuse_records(what: str, texts: list[str]) -> None:
    if kind := kind_of_records(texts):
        raise InputError(
            f"{what} holds {kind}, and a corpus is plain text. Give the text itself, in a file or "
            "in the column that text_column names. A table needs its suffix, such as .jsonl.",
            "corpus",
        )


def _distinct(texts: list[str], notes: list[str]) -> list[str]:
    """The texts without blank ones and without repeats."""
    texts = [text.rstrip() for text in texts if text and not text.isspace()]
    seen: set[str] = set()
    distinct = []
    for text in texts:
        if len(text) < SHORTEST_DUPLICATE or text not in seen:
            distinct.append(text)
            seen.add(text)
    if len(distinct) < len(texts):
        notes.append(f"Left out {len(texts) - len(distinct):,} repeat(s) of an earlier text.")
    return distinct
