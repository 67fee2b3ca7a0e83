"""Files that could be misread: each is read rightly, or refused with its cause."""

import csv
import gzip
import json

import numpy as np
import pandas as pd
import pytest

from engine.analyses.probes.config import ProbeConfig
from engine.analyses.probes.inputs.labels import read_labels
from engine.core.errors import InputError
from engine.text import files

TEXTS = [
    f"The {thing} is {state}." for thing in ("gate", "pump", "van") for state in ("fine", "out")
]
LABELS = ["up", "down"] * 3
IDS = [f"conv_{n}" for n in range(6)]
CHATS = [[{"role": "user", "content": t}, {"role": "assistant", "content": "Oh."}] for t in TEXTS]
WORDS = [text.split() for text in TEXTS]


def read(path, **settings):
    data = read_labels(ProbeConfig(data=path, **settings))
    return data[0] if isinstance(data, list) else data


def refusal(path, **settings):
    with pytest.raises(InputError) as error:
        read(path, **settings)
    return error.value.field, str(error.value)


@pytest.fixture(params=["jsonl", "parquet", "repr.csv", "numpy.csv", "json.tsv", "strings.jsonl"])
def save(request, tmp_path):
    """Saves columns in one of the ways in which lists reach a file."""

    def write(**columns):
        frame, path = pd.DataFrame(columns), tmp_path / f"a.{request.param}"
        for name in (name for name, cells in columns.items() if isinstance(cells[0], list | dict)):
            if request.param == "numpy.csv":
                frame[name] = frame[name].map(lambda cell: str(np.array(cell)))
            elif request.param in ("json.tsv", "strings.jsonl"):
                frame[name] = frame[name].map(json.dumps)
        if path.suffix == ".jsonl":
            frame.to_json(path, lines=True, orient="records")
        elif path.suffix == ".parquet":
            frame.to_parquet(path)
        else:
            frame.to_csv(path, index=False, sep="," if path.suffix == ".csv" else "\t")
        return path

    return write


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("dialog_history", CHATS, "conversations"),
        ("text", CHATS, "conversations"),
        ("tokens", WORDS, "lists of strings"),
        ("pieces", [[n, 40, 500] for n in range(6)], "lists of numbers"),
        ("input", [{"question": text} for text in TEXTS], "objects"),
    ],
)
def test_lists_and_objects_are_never_the_text(save, name, cells, kind):
    stamps = [f"2020-01-0{n + 1} 10:00" for n in range(6)]
    path = save(document=IDS, at=stamps, source=["web crawl"] * 6, mood=LABELS, **{name: cells})
    for settings in ({}, {"text_column": name}):
        field, message = refusal(path, **settings)
        assert field == "text_column" and f"{name!r} holds {kind}" in message


def test_lists_are_never_a_label_or_a_group(save):
    path = save(text=TEXTS, label=[[x] for x in LABELS], origin=["a"] * 3 + ["b"] * 3)
    for setting, settings in [
        ("label_column", {}),
        ("label_column", {"label_column": "label"}),
        ("group_column", {"label_column": "origin", "group_column": "label"}),
        ("more_labels", {"label_column": "origin", "more_labels": ["label"]}),
    ]:
        field, message = refusal(path, **settings)
        assert field == setting and "'label' holds lists of strings" in message


def test_unused_lists_do_no_harm(save):
    extra = [[{"by": "someone", "stars": 3}]] * 6
    data = read(save(key=IDS, question=TEXTS, choices=WORDS, group=extra, mood=LABELS))
    assert (data.texts, data.labels, data.groups) == (TEXTS, LABELS, None)
    assert data.others == {"key": IDS}


@pytest.mark.parametrize(
    "cell", ["('a', 'b')", "[np.int64(1)]", "{'text': array(['a'], dtype=object)}", "[None, 1]"]
)
def test_what_python_prints_for_a_list_is_recognised_among_gaps(tmp_path, cell):
    pd.DataFrame({"text": [cell, cell, "nan"] * 2, "label": LABELS}).to_csv(tmp_path / "a.csv")
    assert "'text' holds" in refusal(tmp_path / "a.csv")[1]


def test_a_cleaned_copy_of_the_text_is_no_pair(tmp_path):
    columns = {"text": TEXTS, "clean": [text[:-1] for text in TEXTS], "mood": LABELS}
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv").columns == ("text", "mood", None)


def test_the_limit_counts_rows_and_not_lines(tmp_path, monkeypatch):
    texts = [f"{text}\nYes." for text in TEXTS]
    for name in ("six.csv", "five.csv"):
        pd.DataFrame({"text": texts, "label": LABELS}).to_csv(tmp_path / name)
    monkeypatch.setattr(files, "MAX_ROWS", 6)
    assert read(tmp_path / "six.csv").texts == texts
    monkeypatch.setattr(files, "MAX_ROWS", 5)
    assert "over the limit of 5 rows" in refusal(tmp_path / "five.csv")[1]


def test_text_with_brackets_and_a_class_of_json_are_text(tmp_path):
    for texts in ([f"[{n}] Smith, page [{n}]" for n in range(6)], ['{"a": 1}', "a: 1"] * 3):
        pd.DataFrame({"text": texts, "label": LABELS}).to_csv(tmp_path / "a.csv")
        assert read(tmp_path / "a.csv").texts == texts


def test_spans_in_a_csv_are_read_and_never_shifted(tmp_path):
    path = tmp_path / "a.csv"
    pd.DataFrame({"text": [" a gate", "a van"], "marks": [[(3, 7, "thing")], []]}).to_csv(path)
    assert refusal(path)[0] == "trim"
    assert read(path, trim=False).spans == [[(3, 7, ("thing",))], []]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Ada\tB-PER\nran\tO\nBo\tB-PER\nsat\tO\n", "tags such as 'B-PER'"),
        ("Ada\tNOUN\nran\tVERB\n\nBo\tNOUN\nsat\tVERB\n\n" * 2, "empty rows divide them"),
        ("word\tpos\n" + "Ada\tNOUN\nran\tVERB\n.\tPUNCT\n" * 4, "full stops"),
        ('{"text": "a b", "label": "x"}\n{"text": "c d", "label": "y"}\n' * 2, "end its name in"),
        ("".join(f"{n % 2} {text}\n" for n, text in enumerate(TEXTS)), "only one column"),
    ],
)
def test_a_layout_that_is_not_a_text_and_a_label_in_each_row_is_refused(tmp_path, content, cause):
    (tmp_path / "a.tsv").write_text(content)
    assert cause in refusal(tmp_path / "a.tsv", text_column="1")[1]


def test_a_list_of_words_is_read(tmp_path):
    (tmp_path / "a.tsv").write_text("cat\tA\ndog\tA\n\noak\tB\nelm\tB\n\ntin\tO\niron\tO\n")
    assert read(tmp_path / "a.tsv").texts == ["cat", "dog", "oak", "elm", "tin", "iron"]


@pytest.mark.parametrize(
    "pair",
    [
        {"first": TEXTS, "second": [f"{text} Not." for text in TEXTS]},
        {"chosen": TEXTS, "rejected": [f"Go away, {n}." for n in range(6)]},
    ],
)
def test_no_label_is_inferred_for_pairs_of_texts(tmp_path, pair):
    path = tmp_path / "a.csv"
    pd.DataFrame(pair | {"topic": LABELS}).to_csv(path, index=False)
    assert (
        "two versions" in refusal(path)[1] and "two versions" in refusal(path, text_column="1")[1]
    )
    assert read(path, text_column="1", label_column="topic").labels == LABELS


def test_a_column_called_label_is_the_label(tmp_path):
    columns = {"statement": TEXTS, "subject": [f"item {n}" for n in range(6)], "target": LABELS}
    pd.DataFrame(columns | {"label": [0, 0, 0, 1, 1, 1]}).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv").columns == ("statement", "label", None)


@pytest.mark.parametrize(
    "texts",
    [
        ["To cut it, use a saw, a\nA. knife B. cup", *TEXTS[1:]],
        ["Pick one,A\nor not", *(f"{text}\nA or B?" for text in TEXTS[1:])],
    ],
)
def test_a_cell_of_two_lines_is_not_taken_for_stray_quotes(tmp_path, texts):
    pd.DataFrame({"text": texts, "label": list("ABABAB")}).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv").texts == texts


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx"])
def test_white_space_is_kept_on_request_or_where_it_is_evidently_meant(tmp_path, name):
    path = tmp_path / name

    def save(texts):
        frame = pd.DataFrame({"label": [f"{label} " for label in LABELS], "text": texts})
        if name == "a.xlsx":
            frame.to_excel(path, index=False)
        else:
            frame.to_csv(path, index=False, sep="," if name == "a.csv" else "\t")
        return texts

    padded = save([' "So", he said, ', *(f" {text} " for text in TEXTS[1:])])
    assert read(path).texts[1:] == TEXTS[1:] and "--no-trim" in read(path).notes[0]
    exact = read(path, trim=False)
    assert (exact.texts, exact.labels, exact.notes) == (padded, LABELS, [])
    for meant in (
        [" cat", "cat", " dog", "dog", " owl", "owl"],
        [f"  a = {n}\n  b = 1\n" for n in range(6)],
    ):
        assert save(meant) == read(path).texts


def test_spaces_typed_before_quotes_do_not_split_a_cell(tmp_path):
    rows = (f'{label}, "So, {text}"\n' for text, label in zip(TEXTS, LABELS, strict=True))
    (tmp_path / "a.csv").write_text("label, text\n" + "".join(rows))
    assert read(tmp_path / "a.csv", trim=False).texts == [f"So, {text}" for text in TEXTS]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_an_encoding_is_offered_and_then_used(tmp_path, encoding, name):
    texts = [f"{text} Café’s" for text in TEXTS]
    pd.DataFrame({"text": texts, "label": LABELS}).to_csv(tmp_path / name, encoding=encoding)
    field, message = refusal(tmp_path / name)
    assert field == "encoding" and encoding in message
    assert read(tmp_path / name, encoding=encoding).texts == texts


def test_a_battery_reads_plain_text_in_its_encoding(tmp_path):
    (tmp_path / "a.txt").write_text("The café is shut.", "cp1252")
    assert read(tmp_path / "a.txt", battery=True, encoding="cp1252").texts == ["The café is shut."]


def test_gzip_is_held_to_the_limit_and_damage_is_named(tmp_path, monkeypatch):
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress(b"a" * 10**4)[:-9])
    assert "not a readable gzip" in refusal(path)[1]
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    assert "larger than the limit" in refusal(path)[1]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx", "csv.gz"])
def test_a_link_is_read_by_its_own_name(tmp_path, suffix):
    frame, path = pd.DataFrame({"text": TEXTS, "label": LABELS}), tmp_path / f"train.{suffix}"
    writers = {
        "jsonl": lambda path: frame.to_json(path, lines=True, orient="records"),
        "parquet": frame.to_parquet,
        "xlsx": frame.to_excel,
    }
    writers.get(suffix, frame.to_csv)(path)
    path.symlink_to(path.rename(tmp_path / "3fa9c1"))
    assert read(path).texts == TEXTS


def test_a_long_cell_is_read_and_the_csv_module_is_left_as_it_was(tmp_path):
    limit = csv.field_size_limit()
    texts = ["a " * 10**5 + "b", *TEXTS[1:]]
    pd.DataFrame({"text": texts, "label": LABELS}).to_csv(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv").texts == texts and csv.field_size_limit() == limit


def test_other_columns_follow_the_rows_that_have_every_label(tmp_path):
    columns = {"text": TEXTS, "label": LABELS, "size": ["", "s", "l", "l", "s", "s"], "key": IDS}
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv", more_labels=["size"]).others == {"key": IDS[1:]}
