import json

import datasets
import pandas as pd
import pytest

from engine.core.errors import InputError
from engine.text import dataset, files
from engine.text.tables import read_table

FEATURES = datasets.Features(
    text=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"])
)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(dataset, "BATCH_ROWS", 4)


def split(name, count=10):
    rows = {"text": [f"{name} {n}" for n in range(count)], "label": ([0, 1, -1] * count)[:count]}
    return datasets.Dataset.from_dict(rows, FEATURES)


def texts(source, part=None):
    return read_table(str(source), part).columns["text"]


@pytest.fixture(params=["files", "card", "saved", "links"])
def folder(request, tmp_path):
    """One dataset, in each way that a folder can hold it."""
    root = tmp_path / "set"
    splits = {
        name: split(name) for name in ("train", "validation_matched", "validation_mismatched")
    }
    if request.param == "saved":
        datasets.DatasetDict(splits).save_to_disk(root)
        return root
    root.mkdir()
    for number, (name, data) in enumerate(splits.items()):
        path = root / f"{name}.parquet"
        if request.param == "links":
            path.symlink_to(f"../blobs/{number}")
            path = tmp_path / "blobs" / str(number)
        data.to_parquet(path)
    if request.param == "card":
        data_files = [{"split": name, "path": f"{name}.parquet"} for name in splits]
        card = {"configs": [{"config_name": "mnli", "data_files": data_files}]}
        (root / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    return root


def test_splits_and_slices_are_those_of_the_library(folder):
    train = list(split("train")["text"])
    assert read_table(str(folder)).columns["label"][:3] == ["no", "yes", ""]
    assert texts(folder, "train[:5]") == train[:5]
    assert texts(folder, "train[5:9]") == train[5:9]
    assert texts(folder, "train[-3:]") == train[-3:]
    assert texts(folder, "train[:20%]") == train[:2]
    assert texts(folder, "validation_matched") == list(split("validation_matched")["text"])
    both = texts(folder, "train[:1]+validation_mismatched[:1]")
    assert both == ["train 0", "validation_mismatched 0"]
    with pytest.raises(
        InputError, match="no split or config 'dev'. Its splits are 'train'"
    ) as error:
        texts(folder, "dev")
    assert error.value.field == "part"
    with pytest.raises(InputError, match="not a split"):
        texts(folder, "train[five]")


def test_a_config_is_named_alone_or_before_a_split(tmp_path):
    configs = [{"config_name": name, "data_files": f"{name}.parquet"} for name in ("en", "test_de")]
    for config in configs:
        split(config["config_name"]).to_parquet(tmp_path / "set" / config["data_files"])
    (tmp_path / "set" / "README.md").write_text(f"---\n{json.dumps({'configs': configs})}\n---\n")
    assert texts(tmp_path / "set", "test_de")[0] == "test_de 0"
    assert texts(tmp_path / "set", "en:train[1:3]") == ["en 1", "en 2"]


@pytest.mark.parametrize("size", [None, 10**12])
def test_a_slice_of_a_huge_dataset_is_streamed(monkeypatch, size):
    def endless():
        for number in range(10**12):
            assert number < 100
            yield {"text": f"row {number}", "label": number % 2}

    def load_dataset(name, config, streaming=False):
        assert streaming
        return {"train": datasets.IterableDataset.from_generator(endless, FEATURES)}

    class Builder:
        info = datasets.DatasetInfo(download_size=size)

    monkeypatch.setattr(datasets, "load_dataset_builder", lambda name, config: Builder)
    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    monkeypatch.setattr(files, "MAX_ROWS", 50)
    table = read_table("someone/huge", "train[:3]")
    assert table.columns == {"text": ["row 0", "row 1", "row 2"], "label": ["no", "yes", "no"]}
    with pytest.raises(InputError, match=r"over the limit .* train\[:5000\]"):
        read_table("someone/huge")


def test_parquet_written_by_datasets_keeps_its_class_names(tmp_path):
    split("train", 4).to_parquet(tmp_path / "a.parquet")
    assert read_table(str(tmp_path / "a.parquet")).columns["label"] == ["no", "yes", "", "no"]


def test_a_folder_of_csv_takes_an_encoding_and_keeps_na(tmp_path):
    (tmp_path / "set").mkdir()
    rows = {"text": ["café", "NA"], "label": ["None", ""]}
    pd.DataFrame(rows).to_csv(tmp_path / "set" / "train.csv", index=False, encoding="cp1252")
    assert read_table(str(tmp_path / "set"), encoding="cp1252").columns == rows
    with pytest.raises(InputError, match="not UTF-8") as error:
        read_table(str(tmp_path / "set"))
    assert error.value.field == "encoding"


def test_a_part_of_a_single_file_is_not_ignored(tmp_path):
    split("train").to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="single table"):
        texts(tmp_path / "a.parquet", "train[:5]")
