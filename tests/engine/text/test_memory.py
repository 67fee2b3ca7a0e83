import datasets
import numpy as np
import pandas as pd
import pytest
import torch

from engine.analyses.probes.config import ProbeConfig
from engine.analyses.probes.inputs.labels import read_labels
from engine.analyses.probes.inputs.matrix import read_matrix
from engine.core.errors import InputError
from engine.store import uploads
from engine.text import files
from engine.text.memory import as_file
from engine.text.tables import read_table

TEXTS = [" cat", "NA", "two\r\nlines ", "007", '=1+1, "né"', "[1] see [2]"]
LABELS = ["x", "y"] * 3
FRAME = pd.DataFrame({"text": TEXTS, "label": LABELS}, index=range(60, 0, -10))


def save_data(data, labels=None):
    return uploads.keep(*as_file(data, labels))


def read(data, labels=None, **settings):
    return read_labels(ProbeConfig(data=save_data(data, labels), **settings))


@pytest.mark.parametrize(
    ("data", "labels", "name"),
    [
        (FRAME, None, "dataframe"),
        (FRAME.astype({"label": "category"}), None, "dataframe"),
        (FRAME.set_index("label"), None, "dataframe"),
        (FRAME[["text"]], LABELS, "dataframe"),
        (FRAME["text"].rename(3), FRAME["label"], "texts"),
        (datasets.Dataset.from_pandas(FRAME, preserve_index=False), None, "dataset"),
        ({"text": np.array(TEXTS), "label": tuple(LABELS)}, None, "columns"),
        (TEXTS, np.array(LABELS), "texts"),
        (np.array(TEXTS, dtype=object), pd.Categorical(LABELS), "texts"),
        (FRAME.to_dict("records"), None, "records"),
        (zip(TEXTS, LABELS, strict=True), None, "pairs"),
        (FRAME.to_numpy(), None, "pairs"),
    ],
)
def test_every_kind_of_data_comes_back_exactly(home, data, labels, name):
    path = save_data(data, labels)
    assert (path.parent.parent, path.name) == (home / "uploads", f"{name}.parquet")
    assert read_table(str(path)).columns == {"text": TEXTS, "label": LABELS}


def test_the_folder_follows_the_content():
    first = save_data(FRAME)
    assert save_data(FRAME.reset_index(drop=True)) == first
    assert save_data(FRAME[::-1]) != first


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([True, False, None, True, False, None], ["true", "false"]),
        (pd.array([True, False, None] * 2, dtype="boolean"), ["true", "false"]),
        (np.array([1, 0, np.nan] * 2), ["1", "0"]),
        (pd.array([2**60 + 1, -1, None] * 2, dtype="Int64"), [str(2**60 + 1), "-1"]),
        (torch.tensor([1, 0, torch.nan] * 2), ["1", "0"]),
        ([np.int8(1), "other", pd.NaT] * 2, ["1", "other"]),
    ],
)
def test_labels_of_any_type_keep_their_names_and_gaps_are_skipped(labels, expected):
    [data] = read(TEXTS, labels)
    assert (data.labels, data.lines) == (expected * 2, [1, 2, 4, 5])


def test_column_names_that_are_not_strings_can_be_named():
    frame = pd.DataFrame({0: LABELS, 1: TEXTS, ("a", "b"): range(6)})
    [data] = read(frame, text_column="1", label_column="0")
    assert (data.texts, data.labels, list(data.others)) == (TEXTS, LABELS, ["a b"])


def test_a_dataset_keeps_its_class_names_and_its_selection():
    label = datasets.ClassLabel(names=["no", "yes"])
    rows = {"text": [f"row {n}" for n in range(30)], "label": [0, 1, -1] * 10}
    data = datasets.Dataset.from_dict(rows).cast_column("label", label)
    data = data.shuffle(seed=0).filter(lambda row: row["text"] != "row 3").select(range(12))
    assert read_table(str(save_data(data.with_format("numpy")))).columns == {
        "text": list(data["text"]),
        "label": [("no", "yes", "")[number] for number in data["label"]],
    }


def test_spans_are_read_and_a_rare_list_still_marks_its_column():
    spans = [[(np.int64(1), 4, "animal")], [], None]
    frame = pd.DataFrame({"text": [" cat", "dog", "owl"], "spans": spans})
    assert read(frame).spans == [[(1, 4, ("animal",))], [], []]
    with pytest.raises(InputError, match="'text' holds lists of strings"):
        read({"text": [*TEXTS[:5], ["a", "b"]]}, LABELS)


@pytest.mark.parametrize("dtype", [None, torch.float64, torch.bfloat16])
def test_an_array_is_saved_as_a_matrix(dtype):
    states = torch.arange(48.0, requires_grad=True).reshape(2, 6, 4)
    path = save_data(states.to(dtype) if dtype else states.detach().numpy(), LABELS)
    layers, _ = read_matrix(ProbeConfig(matrix=path), path)
    assert torch.equal(layers[1].float(), states[1]) and np.load(path)["y"].tolist() == LABELS


@pytest.mark.parametrize(
    ("data", "labels", "cause"),
    [
        (datasets.DatasetDict(train=datasets.Dataset.from_pandas(FRAME)), None, "one split"),
        (datasets.Dataset.from_pandas(FRAME).with_transform(dict), None, "transform"),
        (TEXTS, LABELS[:5], "differ in length"),
        (TEXTS, "xyxyxy", "type str"),
        (set(TEXTS), LABELS, "type set"),
        (FRAME["text"], FRAME["label"][::-1], "different indexes"),
        (FRAME, LABELS, "two columns called 'label'"),
        (["a", 3], None, r"holds '3' \(int\)"),
        ([["a", "b"]] * 6, LABELS, "all texts"),
        (["\ud83d"], None, "surrogate"),
        ([], None, "no rows"),
        (np.zeros((6, 3)), None, "and labels"),
        (np.zeros((5, 6)), LABELS, "6 labels for an array"),
        (np.zeros((6, 3)), np.eye(6), "one plain value"),
        (np.broadcast_to(0.0, (6, 10**12)), LABELS, "memory"),
    ],
)
def test_data_that_cannot_be_read_back_is_refused_and_nothing_is_written(
    tmp_path, data, labels, cause
):
    with pytest.raises(InputError, match=cause):
        save_data(data, labels)
    assert not list(tmp_path.iterdir())


def test_limits_are_refused_before_the_data_is_copied(monkeypatch):
    for data in ({"text": range(10**12)}, ["x" * 10**6] * 10**5):
        with pytest.raises(InputError, match="over the limit"):
            save_data(data)
    monkeypatch.setattr(files, "MAX_ROWS", 10)
    with pytest.raises(InputError, match="over the limit"):
        save_data(iter(lambda: "endless", None))
