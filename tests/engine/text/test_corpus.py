import json
import re
import textwrap

import pandas as pd
import pytest

from engine import LensConfig
from engine.core.errors import InputError
from engine.paths import BUNDLED
from engine.text.corpus import corpus_of, read_corpus

LINES = (BUNDLED / "corpus" / "english.jsonl").read_text(encoding="utf-8").splitlines()
TEXTS = [" ".join(json.loads(line)["text"].split()) for line in LINES[:60]]
PYTHON = "".join(
    f"def area_{n}(sides):\n    if not sides:\n        raise ValueError('a shape needs sides')\n\n"
    f"    return sum(sides) * {n}\n\n\n"
    for n in range(80)
)
CODE = {
    "python": PYTHON,
    "c": "".join(
        f"int f{n}(int x) {{\n\tif (x < 0) return error_code(x);\n\n}}\n" for n in range(9)
    ),
    "yaml": "".join(f"job{n}:\n  image: a long repeated name\n  retry: 2\n\n" for n in range(9)),
    "lisp": "".join(f"(define (f{n} x)\n  (multiply-by-two (car x)))\n\n" for n in range(9)),
    "html": "".join(f"<ul>\n  <li>a long repeated item</li>\n</ul>{n}\n\n" for n in range(9)),
    "after prose": "\n\n".join(textwrap.fill(text, 70) for text in TEXTS) + "\n\n" + PYTHON,
    "fenced": f"{TEXTS[0]}\n\n```\n  make  all\n```\n",
}


def written(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return str(tmp_path / name)


def test_every_form_gives_the_same_documents(tmp_path):
    wrapped = "\n\n".join(textwrap.fill(t, 70, break_on_hyphens=False) for t in TEXTS)
    table = pd.DataFrame({"id": range(60), "story": TEXTS})
    (tmp_path / "folder").mkdir()
    for n, text in enumerate(TEXTS):
        written(tmp_path, f"folder/{n:02}.txt", text)
    sources = [
        written(tmp_path, "lines.txt", "\n".join(TEXTS)),
        written(tmp_path, "windows.TXT", "\ufeff" + "\r\n\r\n".join(TEXTS)),
        written(tmp_path, "book.txt", wrapped),
        written(tmp_path, "table.csv", table.to_csv(index=False)),
        written(tmp_path, "column.csv", table["story"].to_csv(index=False)),
        written(tmp_path, "table.jsonl", table.to_json(lines=True, orient="records")),
        written(tmp_path, "twice.txt", "\n".join(TEXTS * 2)),
        str(tmp_path / "folder"),
    ]
    first, *others = (read_corpus(source).documents for source in sources)
    assert "\n".join(first) == "\n".join(TEXTS) and len(first) > 15
    assert others == [first] * len(others)


def test_one_long_line_is_cut_into_passages_with_nothing_lost(tmp_path):
    documents = read_corpus(written(tmp_path, "long.txt", " ".join(TEXTS))).documents
    assert len(documents) > 10 and "".join(documents) == " ".join(TEXTS)


def test_the_bundled_corpus_is_named_model_generated_and_holds_no_addresses():
    corpus = read_corpus("english")
    assert "model-generated" in corpus.name and not corpus.notes
    text = "\n".join(corpus.documents)
    assert len(text) > 1.6e6 and not re.search(r"@|https?:|\d{3}-\d{4}", text)


def test_an_empty_or_missing_corpus_is_named(tmp_path):
    with pytest.raises(InputError, match="empty.txt has no text"):
        read_corpus(written(tmp_path, "empty.txt", "\n \n"))
    with pytest.raises(InputError, match="no file at"):
        read_corpus("typo.txt")


def test_a_linked_table_is_read_and_named_by_its_link(tmp_path):
    blob = written(tmp_path, "3fa9c1", "\n".join(json.dumps({"text": text}) for text in TEXTS))
    (tmp_path / "train.jsonl").symlink_to(blob)
    corpus = corpus_of(LensConfig(corpus=str(tmp_path / "train.jsonl")))
    assert corpus.name == "train.jsonl" and "\n".join(corpus.documents) == "\n".join(TEXTS)
    with pytest.raises(InputError, match="holds JSON records"):
        read_corpus(blob)


def test_the_encoding_setting_reaches_files_and_tables(tmp_path):
    for name in ("a.txt", "a.csv"):
        (tmp_path / name).write_text("text\nUn café crème\nUne île", encoding="cp1252")
        corpus = corpus_of(LensConfig(corpus=str(tmp_path / name), encoding="cp1252"))
        assert "café crème" in corpus.documents[0]


@pytest.mark.parametrize("between", ["\n<|endoftext|>\n", "<|endoftext|>", "<|end_of_text|>\n"])
def test_a_separator_ends_a_document(tmp_path, between):
    stories = [f"Story {n} begins.\nAnd so it ends, as every story does." for n in range(300)]
    corpus = read_corpus(written(tmp_path, "a.txt", between.join(stories)))
    assert corpus.documents == stories and "299 separator" in corpus.notes[0]


@pytest.mark.parametrize("kind", CODE)
def test_code_in_a_text_file_stays_as_it_is(tmp_path, kind):
    corpus = read_corpus(written(tmp_path, "a.txt", CODE[kind]))
    assert "".join(corpus.documents) == CODE[kind].rstrip()


def test_indented_verse_is_not_taken_for_code(tmp_path):
    verse = "  The boats (so few) come home;\n    the _tide_ goes out;\n" * 6
    wrapped = "\n\n".join(textwrap.fill(text, 70) for text in TEXTS)
    notes = read_corpus(written(tmp_path, "a.txt", f"{verse}\n{wrapped}")).notes
    assert notes == ["Joined hard-wrapped lines into paragraphs."]


def test_code_in_a_table_stays_as_it_is(tmp_path):
    lines = "\n".join(json.dumps({"text": line}) for line in PYTHON.split("\n"))
    assert "".join(read_corpus(written(tmp_path, "a.jsonl", lines)).documents) == PYTHON.rstrip()
    methods = [f"    def size_{n}(self):\n        return len(self)" for n in range(9)]
    table = pd.DataFrame({"text": methods}).to_csv(index=False)
    assert read_corpus(written(tmp_path, "a.csv", table)).documents == ["\n".join(methods)]


def test_a_folder_of_source_files_is_a_corpus(tmp_path):
    written(tmp_path, "a.py", PYTHON[:1000])
    written(tmp_path, "b.c", CODE["c"])
    written(tmp_path, "logo.png", "")
    written(tmp_path, ".hidden.py", "secret = 1")
    corpus = read_corpus(str(tmp_path))
    assert corpus.documents == [f"{PYTHON[:1000].rstrip()}\n{CODE['c'].rstrip()}"]
    assert "Left out 1 file(s) of other kinds: '.png'." in corpus.notes


IDS = [list(range(n, n + 32)) for n in range(20)]
CHATS = [[{"role": "user", "content": f"What is {n} and one?"}] for n in range(20)]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", pd.DataFrame({"input_ids": IDS}).to_json(lines=True, orient="records"), "ids"),
        ("a.csv", pd.DataFrame({"text": IDS}).to_csv(index=False), "ids"),
        ("a.txt", "\n".join(" ".join(map(str, ids)) for ids in IDS), "ids"),
        ("a.jsonl", pd.DataFrame({"chat": CHATS}).to_json(lines=True, orient="records"), "convers"),
        ("a.csv", pd.DataFrame({"text": CHATS}).to_csv(index=False), "convers"),
        ("a.txt", "\n".join(map(json.dumps, CHATS)), "convers"),
        ("a.csv", pd.DataFrame({"title": TEXTS[:20], "turns": CHATS}).to_csv(), "convers"),
    ],
    ids=range(7),
)
def test_token_ids_and_conversations_are_refused(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read_corpus(written(tmp_path, name, text))
