"""Labels on words and tokens, and several labels at once."""

import json
import random

import pytest
import torch

import engine
from engine import ProbeConfig
from engine.analyses.probes.inputs.subject import open_subject
from engine.core.errors import InputError
from engine.store.queries import run_tables
from engine.text.rules import rule_labels
from engine.text.treebank import read_treebank
from tests.conftest import called
from tests.real import SMALLEST
from tests.tiny import reference

WORDS = {"NOUN": ["food", "café", "猫"], "VERB": ["was", "liked"], "NUM": ["12", "2,500"]}
QUICK = {"ks": (1, 4), "n_random_subsets": 2, "n_label_shuffles": 2, "n_splits": 2, "layers": [1]}


def row(number, form, upos="_", feats="_", misc="_"):
    return f"{number}\t{form}\t_\t{upos}\t_\t{feats}\t0\tdep\t_\t{misc}"


def treebank(path, n=60):
    draw, lines = random.Random(0), []
    for sentence in range(n):
        tags = draw.choices(list(WORDS), k=6) + ["INTJ"] * (sentence == 0)
        forms = [draw.choice(WORDS.get(tag, ["oh"])) for tag in tags]
        lines += [f"# newdoc id = {sentence}"] * (sentence % 3 == 0) + [
            f"# text = {' '.join(forms)}"
        ]
        feats = {"NOUN": "Case=Acc,Nom|Number=Sing", "VERB": "Number=Plur"}
        lines += [row(n + 1, forms[n], tag, feats.get(tag, "_")) for n, tag in enumerate(tags)] + [
            ""
        ]
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def probed(model, **settings):
    return run_tables(engine.run(ProbeConfig(model=model, **QUICK | settings)), "probe")


@pytest.mark.parametrize("pool", ["mean", "last", "max"])
def test_a_word_is_the_pooled_states_of_exactly_its_tokens(tiny, tmp_path, context, pool):
    path, (model, tokenizer) = treebank(tmp_path / "a.conllu"), reference(tiny())
    config = ProbeConfig(model=tiny(), data=path, site="resid_post", pool=pool, **QUICK)
    subject, text = (
        called(open_subject, config, context),
        read_treebank(str(path), None, None).texts[0],
    )
    ids, end = tokenizer.encode(text), 0
    states = model(torch.tensor([[0, *ids]]), output_hidden_states=True).hidden_states[2][0, 1:]
    for word, found in zip(text.split(), subject.pooled(1), strict=False):
        own = tokenizer.encode(" " * bool(end) + word)
        start, end = end + (tokenizer.decode(own[:1]) == " "), end + len(own)
        rows = states[start:end]
        expected = {"mean": rows.mean(0), "last": rows[-1], "max": rows.amax(0)}[pool]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_a_treebank_is_split_by_document_and_a_rare_tag_is_named(tiny, tmp_path):
    path = treebank(tmp_path / "a.conllu")
    tables = probed(tiny(), data=path)
    data, account = read_treebank(str(path), None, None), tables["probe_data"].iloc[0]
    document = dict(zip(data.lines, data.groups, strict=True))
    train, test = ({document[line] for line in account[f"{x}_lines"]} for x in ("train", "test"))
    assert train and test and not train & test and account["unit"] == "word"
    assert set(tables["probe_fits"]["label"]) == set(WORDS) and tables["checks"]["passed"].all()
    assert any("'INTJ'" in note for note in tables["notes"]["note"])
    cat = tables["probe_alignment"].query("word == '猫'").iloc[0]
    assert "".join(cat["tokens"]) == r"\xe7\x8c\xab" and list(cat["labels"]) == ["NOUN"]
    features = set(probed(tiny(), data=path, label_column="feats")["probe_fits"]["label"])
    assert features == {"Case=Acc", "Case=Nom", "Number=Sing", "Number=Plur"}
    number = probed(tiny(), data=path, label_column="number", group_column="sentence")
    assert number["probe_layers"]["label"].tolist() == ["Number=Plur"]  # The rarer.


def test_contractions_empty_nodes_and_a_missing_text_line(tmp_path):
    rows = [row("1-2", "don't"), row(1, "do", "AUX"), row(2, "n't", "PART"), row("2.1", "x", "X")]
    rows += [row("3-4", "du"), row(3, "de", "ADP"), row(4, "le", "DET")]
    rows += [row(5, "pain", "NOUN", misc="SpaceAfter=No"), row(6, "#", "SYM")]
    (tmp_path / "a.conllu").write_bytes(("\ufeff" + "\r\n".join(rows)).encode())
    data = read_treebank(str(tmp_path / "a.conllu"), "UPOS", None)
    words = [(data.texts[0][span.start : span.end], *span.labels) for span in data.spans[0]]
    assert data.texts == ["don't du pain#"] and "Left out 2 word(s)" in data.notes[1]
    assert words == [("do", "AUX"), ("n't", "PART"), ("pain", "NOUN"), ("#", "SYM")]
    for content, message in (("1 a b", "Line 1 is not"), (f"# text = b\n{row(1, 'a')}", "line 2")):
        (tmp_path / "a.conllu").write_text(content)
        with pytest.raises(InputError, match=message):
            read_treebank(str(tmp_path / "a.conllu"), None, None)


@pytest.mark.parametrize(
    "form", [lambda *x: list(x), lambda a, b, c: {"Start": a, "end": b, "label": c}]
)
def test_spans_label_the_tokens_that_they_overlap(tiny, tmp_path, form):
    path, records = tmp_path / "a.jsonl", []
    for n in range(40):
        spans = [form(6, 10, "Year" if n else "year"), form(6, 15, "date")] * (n % 4 > 0 or not n)
        records.append(
            {"text": f"😀  in {1950 + n} June we ate", "spans": spans, "document": n // 2}
        )
    path.write_text("\n".join(map(json.dumps, records)))
    tables = probed(tiny(), data=path)
    first = tables["probe_alignment"].query("line == 1")
    covered = {
        x: "".join(first["word"][first["labels"].map(lambda s, x=x: x in list(s))])
        for x in ("year", "date")
    }
    assert covered == {"year": "1950", "date": "1950June"} and tables["checks"]["passed"].all()
    assert tables["probe_data"]["group_column"].item() == "document"
    path.write_text(json.dumps({"text": "short", "spans": [form(2, 9, "a")]}))
    with pytest.raises(InputError, match="line 1, the span 2 to 9"):
        probed(tiny(), data=path)


def test_a_span_without_a_label_is_refused_and_a_battery_keeps_a_tables_groups(tiny, tmp_path):
    path, span = tmp_path / "a.jsonl", {"start": 0, "end": 2}
    for bad in (span, span | {"label": None}, [0, 1.5, "a"]):
        path.write_text(json.dumps({"text": "short", "spans": [span | {"labels": ["a"]}, bad]}))
        with pytest.raises(InputError, match="each span must be"):
            probed(tiny(), data=path)
    path.write_text(
        "\n".join(json.dumps({"text": f"It is {n}, Sir.", "group": n % 10}) for n in range(80))
    )
    account = probed(tiny(), data=path, battery=True)["probe_data"].iloc[0]
    assert not set(account["train_lines"] % 10) & set(account["test_lines"] % 10)


def test_the_rules_of_the_battery():
    text = 'He said, "NO 42 (really)". Unbelievable'
    pieces, spans, end = (
        ["He", "said", ",", '"', "NO", "42", "(", "really", ")", '".', "Un", "believable"],
        [],
        0,
    )
    for piece in pieces:
        spans.append((start := text.index(piece, end), end := start + len(piece)))
    labels = list(rule_labels(text, spans))
    names = {name for some in labels for name in some}
    found = {
        name: [x for x, some in zip(pieces, labels, strict=True) if name in some] for name in names
    }
    assert found == {
        "capitalised": ["He", "NO", "Un"],
        "all capitals": ["NO"],
        "digit": ["42"],
        "punctuation": [",", '"', "(", ")", '".'],
        "long": ["believable"],
        "word-initial": ["He", "said", "NO", "42", "really", "Un"],
        "word continuation": ["believable"],
        "after a comma": ['"'],
        "after a full stop": ["Un"],
        "inside quotes": ["NO", "42", "(", "really", ")"],
        "inside brackets": ["really"],
    }


def test_a_real_model_holds_the_rule_battery_in_a_few_neurons():
    tables = probed(SMALLEST, data="english", battery=True, max_examples=4000, dense=False)
    f1 = tables["probe_fits"].query("k == 4").groupby(["label", "arm"])["f1"].mean().unstack()
    assert f1["probe"].mean() > 1.5 * f1[["shuffled_labels", "random_coordinates"]].mean().max()
    assert tables["probe_layers"]["label"].nunique() >= 8
    assert 4000 <= tables["probe_fits"][["n_train", "n_test"]].iloc[0].sum() < 4256


def test_several_label_columns_share_one_extraction_and_one_split(tiny, tmp_path):
    lines = [
        f"{'ab' if n % 2 else '12'} {n} x,{n % 2},{'xyz'[n % 3] * (n != 5)}" for n in range(60)
    ]
    (tmp_path / "a.csv").write_text("\n".join(["text,kind,Letter", *lines]))
    tables = probed(tiny(), data=tmp_path / "a.csv", more_labels=["letter"])
    assert tables["probe_layers"]["label"].tolist() == [
        "kind=1",
        "Letter=x",
        "Letter=y",
        "Letter=z",
    ]
    assert tables["probe_data"]["rows_skipped"].item() == 1
    assert tables["probe_fits"].query("label == 'kind=1' and arm == 'dense'")["f1"].item() > 0.9
