import csv
import io
import json

import datasets
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from engine.core.errors import InputError
from engine.text import files
from engine.text.labelled import BUNDLED_SETS, labelled_rows, open_table

ROWS = [
    ("Good, and cheap", "pos"),
    ('He said "never again"', "neg"),
    ("# not a comment; très bien", "pos"),
    ("NA", "neg"),
    ("=1+1 is two", "pos"),
    ("Broke in a day", "neg"),
]


def read(path, *columns, part=None):
    return labelled_rows(open_table(str(path), part, *columns), *columns)


def as_text(rows, header=("text", "label"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(
        [header] * bool(header) + rows
    )
    return buffer.getvalue()


CLEAN = as_text(ROWS)
FORMS = {
    "clean.csv": CLEAN,
    "windows.CSV": "\ufeff" + as_text(ROWS, lineterminator="\r\n"),
    "semicolons.csv": as_text(ROWS, delimiter=";"),
    "declared.csv": "sep=;\n" + as_text(ROWS, delimiter=";"),
    "pipes.txt": as_text(ROWS, delimiter="|"),
    "quoted.tsv": as_text(ROWS, delimiter="\t"),
    "all-quoted.tsv": as_text(ROWS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "literal.tsv": "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "no-header.csv": as_text(ROWS, header=None),
    "label-first.csv": as_text([row[::-1] for row in ROWS], header=None),
    "own-names.csv": as_text(ROWS, header=("Opinion", "Mood")),
    "class-as-name.csv": as_text(ROWS, header=("text", "pos")),
    "unnamed.csv": as_text(ROWS, header=(0, 1)),
    "shouting.csv": as_text(ROWS, header=(" TEXT ", "Label")),
    "title.csv": "Reviews\nExported,Monday\n\n" + CLEAN,
    "gaps.csv": CLEAN.replace("\n", "\n,\n\n"),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "header-twice.csv": as_text(ROWS[:3]) + as_text(ROWS[3:]),
    "ids.csv": as_text([(*r, f"s{n // 2}") for n, r in enumerate(ROWS)], ("a", "b", "pair_id")),
    "indexed.csv": pd.DataFrame(ROWS, columns=["Opinion", "Mood"]).to_csv(),
    "lines.jsonl": "\n".join(json.dumps({"text": t, "label": y}) for t, y in ROWS) + "\n\n",
    "array.json": json.dumps([{"Text": t, "label": y} for t, y in ROWS]),
}


@pytest.mark.parametrize("name", [*FORMS, "table.parquet", "book.xlsx"])
def test_every_form_reads_as_the_clean_one(tmp_path, name):
    path = tmp_path / name
    if name in FORMS:
        path.write_bytes(FORMS[name].encode())
    elif name.endswith("parquet"):
        pd.DataFrame(ROWS, columns=["text", "label"]).to_parquet(path)
    else:
        book = openpyxl.Workbook()
        book.active.append(["A cover sheet"])
        sheet = book.create_sheet("Data")
        for row in [("Reviews",), (), ("text", "label"), *ROWS]:
            sheet.append(row)
        sheet["A8"].data_type = "s"
        book.save(path)
    data = read(path)
    assert list(zip(data.texts, data.labels, strict=True)) == ROWS


def test_quote_marks_in_a_tsv_never_join_rows(tmp_path):
    texts = ['"Opens here', "plain", 'a 5" screen', 'closes here"', '"Whole"', "end"]
    (tmp_path / "a.tsv").write_text("".join(f"{t}\t{n % 2}\n" for n, t in enumerate(texts)))
    assert read(tmp_path / "a.tsv").texts == texts


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.jsonl", "a.parquet"])
def test_code_as_pandas_saves_it_comes_back_whole(tmp_path, name):
    texts = [f"def f{n}(a, 1, b):\n\treturn {n}" for n in range(6)]
    if name in ("a.jsonl", "a.parquet"):
        texts[:2] = " cat", "cat"
    table, path = pd.DataFrame({"label": [0, 1] * 3, "text": texts}), tmp_path / name
    if name == "a.parquet":
        table.assign(text=[text.encode() for text in texts]).to_parquet(path)
    elif name == "a.jsonl":
        table.to_json(path, lines=True, orient="records")
    else:
        table.to_csv(path, sep="," if name == "a.csv" else "\t", index=False)
    assert read(path).texts == texts


def test_guesses_are_noted_and_a_group_column_can_be_turned_off(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("great film,typo\n" + as_text(ROWS, header=None))
    assert read(path).notes == ["Took line 1 as the header: 'great film', 'typo'."]
    path.write_text(as_text([(*row, "g") for row in ROWS], ("text", "label", "group")))
    assert read(path).groups == ["g"] * 6 and "'group'" in read(path).notes[0]
    assert read(path, None, None, "none").groups is None


def test_spellings_merge_and_skips_are_reported(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("text,label\na,Positive\nb,positive \nc,Positive\nd,1\ne,1.0\n,1\nf,\ng,N/A\n")
    data = read(path)
    assert data.labels == ["Positive"] * 3 + ["1"] * 2 and data.rows_read == 8
    assert "Skipped 3 row(s) with no text or no label: line 7, 8, 9." in data.notes
    assert "Took 'Positive', 'positive' as one class." in data.notes


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "stray, comma,pos\n", "Line 8 has 3 cells"),
        (CLEAN + '"never closed,pos\n', "Line 8 has a quote mark"),
        (CLEAN + '"opens,pos\nmiddle,neg\ncloses",pos\n', "opens on line 8"),
        (CLEAN + '"opens,pos\nno label,\ncloses",pos\n', "opens on line 8"),
        (
            't,label,text\n"a,x,u v\nb,y,u w\nc",x,u x\nd,x,u y\ne,y,u z\nf,y,v z\n',
            "opens on line 2",
        ),
        (CLEAN + "typo,poss\n", r"'poss' has only one row \(line 8\)"),
        ("text,label\na,x\nb,x\n", "1 different label"),
        ("text,label\n", "no rows"),
        ("", "no rows"),
        ("text\none two\nthree four\n", "only one column"),
        ("id,label\n1,a\n2,a\n3,b\n4,b\n", "looks like the text"),
        ("text,a,b\n" + "".join(f"t {n},{n % 2},{n // 3}\n" for n in range(6)), "label column"),
        ("a,b,label\n" + "".join(f"t {n},u {n},{n % 2}\n" for n in range(6)), "text column"),
        (CLEAN.encode("cp1252"), r"not UTF-8 \(line 4\)"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_or_broken_file_names_its_cause(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.jsonl", "a.docx"])
def test_a_file_that_is_not_what_it_says_is_refused(tmp_path, name):
    (tmp_path / name).write_text("not that")
    with pytest.raises(InputError, match="not"):
        read(tmp_path / name)


def test_columns_are_named_in_any_case_or_by_number(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("Q,A,Topic\n" + "".join(f"q {n},a {n},{n % 2}\n" for n in range(6)))
    assert read(path, "a").columns == read(path, "2", "3").columns == ("A", "Topic", None)
    with pytest.raises(InputError, match="no column 'B'. The columns are 'Q', 'A', 'Topic'"):
        read(path, "B")


def test_limits_and_missing_files_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no file at"):
        read("typo.csv")
    (tmp_path / "a.csv").write_text(CLEAN)
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        read(tmp_path / "a.csv")


def test_a_dataset_gives_its_class_names(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"])
    )
    for split, n in (("train", 5), ("test", 4)):
        rows = {"text": [f"{split} {i}" for i in range(n)], "label": [0, 1, 0, 1, -1][:n]}
        datasets.Dataset.from_dict(rows, features).to_parquet(tmp_path / "set" / f"{split}.parquet")
    data = read(tmp_path / "set")
    assert (data.labels, data.rows_read) == (["no", "yes"] * 2, 5)
    assert read(tmp_path / "set", part="test").texts[0] == "test 0"


@pytest.mark.parametrize("name", BUNDLED_SETS)
def test_bundled_sets_are_clean(name):
    data = read(name)
    assert len(set(data.texts)) == data.rows_read >= 200 and not data.notes


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(
    st.lists(st.text('ab ,;|\t"\n#', max_size=8), min_size=4, max_size=9),
    st.sampled_from([(",", "csv"), (";", "csv"), ("\t", "tsv")]),
)
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path, pieces, form):
    rows = [(f"x{piece}y{n}", f"class{n % 2}") for n, piece in enumerate(pieces)]
    path = tmp_path / f"a.{form[1]}"
    path.write_text(as_text(rows, delimiter=form[0]))
    data = read(path)
    assert list(zip(data.texts, data.labels, strict=True)) == rows
