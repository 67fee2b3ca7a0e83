import json
import re
import textwrap

import pandas as pd
import pytest

from engine import LensConfig
from engine.activations.windows import SHARED_RUN, Part, cut_windows
from engine.core.errors import InputError
from engine.model.model import open_model
from engine.paths import BUNDLED
from engine.text.corpus import read_corpus

LINES = (BUNDLED / "corpus" / "english.jsonl").read_text(encoding="utf-8").splitlines()
TEXTS = [" ".join(json.loads(line)["text"].split()) for line in LINES[:60]]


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


def test_parts_share_no_document_and_no_run_of_tokens(tiny, tmp_path):
    """Each text comes twice, behind different words, so that no copy is exact."""
    copies = [f"{'Again, ' * n}{text}" for n in (0, 1) for text in TEXTS]
    corpus = read_corpus(written(tmp_path, "a.txt", "\n".join(copies)))
    model = open_model(tiny(), None, LensConfig())
    test, train = cut_windows(model, corpus, 40, [Part(30, 6)], 1200, 0, "")
    runs = [
        set(map(tuple, w.tokens.unfold(1, SHARED_RUN, 1).flatten(0, 1).tolist()))
        for w in (test, train)
    ]
    assert not runs[0] & runs[1] and not set(test.documents.tolist()) & set(
        train.documents.tolist()
    )
    assert len(train.tokens.unique(dim=0)) == 1200 and len(test.documents.unique()) == 5
    assert cut_windows(model, corpus, 40, [Part(30, 6)], 5, 0, "")[0].tokens.equal(test.tokens)


def test_a_small_corpus_is_refused_with_a_size_that_is_enough(tiny, tmp_path):
    model = open_model(tiny(), None, LensConfig())
    small = read_corpus(written(tmp_path, "small.txt", "\n".join(TEXTS[:6] * 50)))
    with pytest.raises(InputError, match="has [0-9,]+ tokens.*lower train_tokens") as caught:
        cut_windows(model, small, 64, [Part(8, 4)], 200, 0, "train_tokens")
    has, needed = (int(n.replace(",", "")) for n in re.findall(r"\d[\d,]+", str(caught.value)))
    enough = read_corpus(written(tmp_path, "enough.txt", "\n".join(TEXTS[: 6 * needed // has + 1])))
    assert len(cut_windows(model, enough, 64, [Part(8, 4)], 200, 0, "")[1].tokens) == 200


def test_shifted_copies_do_not_count_as_more_text(tiny, tmp_path):
    looped = read_corpus(written(tmp_path, "loop.txt", " ".join(TEXTS[:8] * 60)))
    with pytest.raises(InputError, match="does not repeat"):
        cut_windows(open_model(tiny(), None, LensConfig()), looped, 64, [], 500, 0, "")


def test_an_empty_or_missing_corpus_is_named(tmp_path):
    with pytest.raises(InputError, match="empty.txt has no text"):
        read_corpus(written(tmp_path, "empty.txt", "\n \n"))
    with pytest.raises(InputError, match="no file at"):
        read_corpus("typo.txt")
