"""Archives, annotations, reports, and the SQL page's sandbox."""

import csv
import io
import json
import shlex
import shutil
import socket
import zipfile
from html.parser import HTMLParser
from pathlib import Path

import altair as alt
import pandas as pd
import pytest

import engine
from dashboard.charts import files
from dashboard.reports import html_report, run_charts
from engine.cli.main import main
from engine.core.errors import InputError
from engine.core.spreadsheet import inert_csv
from engine.store import archive, folders, sandbox
from engine.store.queries import list_runs, load_run, run_tables
from tests.conftest import write_pairs

HOSTILE = "=1+1 <script>alert(1)</script> ![a](http://127.0.0.1:9/a) '; DROP TABLE runs; --"


@pytest.fixture(scope="module")
def example_archive(tmp_path_factory):
    """An archive of a run with a follow-up, and that run's tables."""
    folder = tmp_path_factory.mktemp("exported")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYERSCOPE_HOME", str(folder / "store"))
        main(["annotate", "example-frontier", "--name", HOSTILE])
        main(["annotate", "example-frontier", "--note", "Two\nlines"])
        main(["export", "example-frontier", str(folder / "run.zip")])
        return folder / "run.zip", dict(run_tables("example-frontier", "frontier"))


@pytest.fixture
def exported(example_archive, tmp_path, monkeypatch):
    """The archive, and an empty store to import it into."""
    use_empty_store(tmp_path / "other", monkeypatch)
    return example_archive


@pytest.fixture(autouse=True)
def patient_sandbox(monkeypatch):
    """On a busy machine, starting the sandbox can use up a query's usual time."""
    monkeypatch.setattr(sandbox, "MOST_SECONDS", 120)


def rewritten(path, change):
    content = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(content, "w") as new:
        for name, data in change({name: old.read(name) for name in old.namelist()}).items():
            new.writestr(name, data)
    return content


def test_another_store_imports_a_run_whole_and_once(exported, tmp_path):
    path, before = exported
    assert engine.import_runs(path) == {"example-frontier": True, "example-inversion": True}
    assert not any(engine.import_runs(path).values())
    (tmp_path / "other" / "results.duckdb").unlink()  # Names outlive the database.
    after = run_tables("example-frontier", "frontier")
    assert all(after[name].equals(table) for name, table in before.items())
    assert after["annotations"][["name", "note"]].values.tolist() == [[HOSTILE, "Two\nlines"]]
    with pytest.raises(SystemExit, match="exists already"):
        main(["export", "example-frontier", str(path)])


def newer(members):
    name = "example-inversion/manifest.json"
    return members | {name: json.dumps(json.loads(members[name]) | {"schema_version": 99})}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m | {"../outside.parquet": b""}, "no part of a run folder"),
        (lambda m: m | {"example-frontier/tables/../../../x.parquet": b""}, "no part of a run"),
        (lambda m: m | {"/example-frontier/manifest.json": b""}, "no part of a run folder"),
        (lambda m: m | {"example-inversion/tables/inversions.parquet": b"cut"}, "cannot be read"),
        (lambda m: {k: v for k, v in m.items() if "inversion_tokens" not in k}, "cannot be read"),
        (lambda m: {k.replace("-inversion", "-other"): v for k, v in m.items()}, "another run"),
        (newer, "later version"),
        (lambda m: {}, "no run"),
    ],
)
def test_a_bad_archive_is_refused_and_nothing_of_it_is_kept(exported, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        engine.import_runs(rewritten(exported[0], change))
    assert list_runs().empty and not list((tmp_path / "other").rglob("*.parquet"))
    assert not list(tmp_path.glob("*.parquet"))


def test_an_archive_that_is_cut_or_has_a_flipped_bit_is_refused(exported):
    whole = exported[0].read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    for content in (whole[:-100], bytes(flipped), b"plain text"):
        with pytest.raises(InputError, match="damaged"):
            engine.import_runs(io.BytesIO(content))
    assert list_runs().empty


@pytest.mark.usefixtures("examples")
def test_every_example_has_charts_that_save_in_every_format():
    for run_id in list_runs()["run_id"]:
        chart = next(iter(run_charts(run_id).values()))
        assert files.svg(chart).startswith("<svg") and len(
            pd.read_parquet(io.BytesIO(files.parquet(chart)))
        )
    assert files.png(chart).startswith(b"\x89PNG")


def test_users_text_stays_text_in_reports_and_chart_data(tiny, tmp_path):
    data = write_pairs(tmp_path / "<b>'a\".csv", labels=(HOSTILE, "+SUM(A1)"))
    run_id = engine.run(engine.ProbeConfig(model=tiny(), data=data, ks=[2]))
    closer = engine.run(engine.NeuronsConfig(probe=run_id, n_random=1))
    engine.annotate(run_id, HOSTILE, HOSTILE)
    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = words.append
    parser.feed(html_report(run_id))
    assert not {tag for tag, _ in tags} & {"script", "img", "image", "a", "b", "link"}
    assert not any("src" in name or "href" in name for _, names in tags for name in names)
    assert [tag for tag, _ in tags].count("svg") == 5 and HOSTILE in words
    assert any(word.endswith(f"--data {shlex.quote(Path(data).name)} --ks 2") for word in words)
    chart = run_charts(closer)["Ablation"]
    assert set(pd.read_csv(io.StringIO(files.csv(chart)))["label"]) == {f"'{HOSTILE}", "'+SUM(A1)"}
    assert set(files.data_of(chart)["label"]) == {HOSTILE, "+SUM(A1)"}


def test_a_carriage_return_starts_no_row_with_a_formula(capsys):
    main(["sql", "--spreadsheet", "SELECT 'a' || chr(13) || '=1+1' AS x"])
    for text in (capsys.readouterr().out, inert_csv(pd.DataFrame({"x": ["a\r=1+1"]}))):
        assert list(csv.reader(io.StringIO(text, newline=""))) == [["x"], ["a\r=1+1"]]


@pytest.mark.usefixtures("examples")
def test_the_sandbox_reads_the_tables_and_cuts_a_long_result():
    rows, more = sandbox.confined_query(
        "SELECT kind, kind, created - created AS l FROM runs ORDER BY 1 DESC; -- é"
    )
    assert len(rows) == len(list_runs()) and rows.iloc[0, 0] == "trajectory" and not more
    assert rows.to_parquet() and rows["l"][0] == "00:00:00"
    rows, more = sandbox.confined_query(" " * 100_000 + "FROM range(1000000000000)")
    assert len(rows) == sandbox.MOST_ROWS and more


@pytest.mark.usefixtures("examples")
def test_the_sandbox_neither_writes_nor_reads_other_files_nor_connects(tmp_path):
    (tmp_path / "secret.csv").write_text("a\nhidden")
    count = len(list_runs())
    with socket.create_server(("127.0.0.1", 0)) as server:
        for sql in (
            "DELETE FROM runs",
            f"COPY runs TO '{tmp_path}/out.csv'",
            "SELECT 1; SET enable_external_access = true",
            f"FROM '{tmp_path}/secret.csv'",
            f"FROM read_text('{tmp_path}/secret.csv')",
            f"FROM glob('{tmp_path}/*')",
            f"FROM read_csv('http://127.0.0.1:{server.getsockname()[1]}/a.csv')",
        ):
            with pytest.raises(InputError, match="one SELECT|disabled|[Ee]xtension") as caught:
                sandbox.confined_query(sql)
            assert "hidden" not in str(caught.value)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert len(list_runs()) == count and not (tmp_path / "out.csv").exists()


@pytest.mark.usefixtures("examples")
def test_a_runaway_query_is_stopped_and_frees_the_store(monkeypatch):
    list_runs()
    with monkeypatch.context() as brief, pytest.raises(InputError, match="stopped after 2 seconds"):
        brief.setattr(sandbox, "MOST_SECONDS", 2)
        sandbox.confined_query("SELECT sum(hash(range)) FROM range(100000000000000)")
    monkeypatch.setattr(sandbox, "MOST_BYTES", 5 * 10**8)
    with pytest.raises(InputError, match="stopped at|[Mm]emory"):
        sandbox.confined_query("SELECT list(repeat('x', 1000000) || range) FROM range(100000)")
    assert len(list_runs())


def use_empty_store(path, monkeypatch):
    path.mkdir()
    (path / "database-made").touch()
    monkeypatch.setenv("LAYERSCOPE_HOME", str(path))


def test_archives_and_reports_name_files_without_their_folders(tiny, tmp_path, monkeypatch):
    (tmp_path / "jo bloggs").mkdir()
    model = shutil.copytree(tiny(), tmp_path / "jo bloggs" / "gpt2")
    data = write_pairs(tmp_path / "jo bloggs" / "pairs.csv", labels=("/r/science", "/r/art"))
    run_id = engine.run(engine.ProbeConfig(model=model, data=data, ks=[2], layers=[0]))
    view = engine.run(engine.NeuronsConfig(probe=run_id, n_random=1))
    engine.annotate(view, note=f"From {data}, {tmp_path}/old.csv, /r/art and https://a.org/tmp/b")
    folder = folders.locate(run_id)
    (folder / "Probe-2.v1.safetensors").write_bytes(b"weights")
    (folder / "Probe-2.v1.json").write_text(json.dumps({"model": str(model)}))
    engine.export_run(run_id, tmp_path / "run.zip")
    texts = [html_report(run_id)]
    with zipfile.ZipFile(tmp_path / "run.zip") as packed:
        for name in packed.namelist():
            content = packed.read(name)
            if name.endswith(".parquet"):
                content += pd.read_parquet(io.BytesIO(content)).to_csv().encode()
            texts.append(content.decode(errors="replace"))
    assert not any("bloggs" in text or tmp_path.name in text for text in texts)
    assert "From pairs.csv, old.csv, /r/art and https://a.org/tmp/b" in texts[0]
    assert not any(engine.import_runs(tmp_path / "run.zip").values())
    assert list_runs().set_index("run_id")["note"][view].count("From") == 1

    with (tmp_path / "whole.zip").open("wb") as file:
        archive.pack([folder], file, keep_paths=True)
    assert data.encode() in (tmp_path / "whole.zip").read_bytes()

    use_empty_store(tmp_path / "other", monkeypatch)
    engine.import_runs(tmp_path / "run.zip")
    assert (folders.locate(run_id) / "Probe-2.v1.safetensors").read_bytes() == b"weights"
    assert json.loads((folders.locate(run_id) / "Probe-2.v1.json").read_text()) == {"model": "gpt2"}
    command = folders.read_manifest(folders.locate(run_id))["command"]
    assert "--model ./gpt2 --data pairs.csv" in command
    monkeypatch.chdir(tmp_path / "other")
    with pytest.raises(InputError, match="no model folder at ./gpt2"):
        engine.run(engine.NeuronsConfig(probe=run_id))
    shutil.copytree(model, "gpt2")
    write_pairs(Path("pairs.csv"), 82, labels=("/r/science", "/r/art"))
    with pytest.raises(InputError, match="no longer reads"):
        engine.run(engine.NeuronsConfig(probe=run_id))
    shutil.copy(data, "pairs.csv")
    engine.run(engine.NeuronsConfig(probe=run_id, n_random=1))


def test_importing_a_run_that_is_here_loses_neither_name_nor_note(exported, capsys):
    engine.import_runs(exported[0])
    engine.annotate("example-frontier", "Mine", "My note")
    for _ in range(2):
        main(["import", str(exported[0])])
    said = capsys.readouterr().out
    assert 'example-frontier is here already. It keeps its name, "Mine"' in said
    assert said.count("The archive's note was added") == 1
    assert "example-inversion is here already. The archive adds no name or note." in said
    assert archive.annotation_of(load_run("example-frontier")) == (
        "Mine",
        f"My note\n\nName in an imported archive: {HOSTILE}\n\nTwo\nlines",
    )
    engine.annotate("example-frontier", "", "")
    engine.import_runs(exported[0])
    assert archive.annotation_of(load_run("example-frontier")) == (HOSTILE, "Two\nlines")


def test_another_run_with_the_same_id_is_refused(exported):
    def later(members):
        name = "example-frontier/manifest.json"
        return members | {name: json.dumps(json.loads(members[name]) | {"created": "2030-01-01"})}

    engine.import_runs(exported[0])
    with pytest.raises(InputError, match="Another run here has the id"):
        engine.import_runs(rewritten(exported[0], later))


@pytest.mark.parametrize("renames", range(3))
def test_an_import_that_is_cut_at_any_rename_is_all_or_nothing(renames, exported, monkeypatch):
    list_runs()
    rename, left = Path.rename, iter(range(renames))

    def cut(source, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return rename(source, target)

    with monkeypatch.context() as killed, pytest.raises(KeyboardInterrupt):
        killed.setattr(Path, "rename", cut)
        engine.import_runs(exported[0])
    assert len(list_runs()) == (2 if renames else 0) and not folders.waiting()


@pytest.mark.usefixtures("examples")
def test_csv_files_have_whole_lists_and_whole_integers():
    rows, _ = sandbox.confined_query(
        "FROM (VALUES (range(3072), 9007199254740993, ['a,é', NULL], [1, NULL], 0.5::DOUBLE), "
        "(NULL, NULL, [], NULL, NULL))"
    )
    _, first, second = csv.reader(io.StringIO(inert_csv(rows)))
    assert json.loads(first[0]) == list(range(3072))
    assert first[1:] == ["9007199254740993", '["a,é", null]', "[1, null]", "0.5"]
    assert second == ["", "", "[]", "", ""] and rows.to_parquet()
    parts = [alt.Chart(pd.DataFrame({name: [7]})).mark_point() for name in "ab"]
    assert files.csv(alt.layer(*parts)).split() == ["a,chart_part,b", "7,0,", ",1,7"]
