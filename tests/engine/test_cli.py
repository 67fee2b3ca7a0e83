import csv
import io
import shlex
import subprocess
import sys

import pytest

from engine import ProbeConfig
from engine.cli.main import main, parse_config
from tests.conftest import write_pairs


def test_probe_runs_show_sql_and_delete(tiny, tmp_path, capsys, monkeypatch):
    def call(*arguments):
        main(list(arguments))
        return capsys.readouterr().out

    write_pairs(tmp_path / "my data.csv", labels=("=1+1", "0"))
    monkeypatch.chdir(tmp_path)
    printed = call("probe", "--model", tiny(), "--data", "my data.csv", "--layers", "0", "last")
    run_id = printed.split()[1].rstrip(":")
    assert "80 rows read, 0 skipped, 0 truncated" in printed and "PASS" in printed
    assert run_id in call("runs") and call("show", run_id[:9]) == printed

    query = f"SELECT label, layer, -1 AS n FROM probe_layers WHERE run_id = '{run_id}' ORDER BY 2"
    rows = list(csv.reader(io.StringIO(call("sql", query))))
    assert rows == [["label", "layer", "n"], ["=1+1", "0", "-1"], ["=1+1", "2", "-1"]]
    assert "'=1+1,0,-1" in call("sql", query, "--spreadsheet")

    call("delete", run_id)
    assert run_id not in call("runs")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["probe", "--data", "typo.csv"], "There is no file at typo.csv"),
        (["probe", "--test-fraction", "2"], "--test-fraction: Input should be less than 1"),
        (["probe", "--model", "./typo"], "--model: There is no model folder at ./typo"),
        (["show", "nothing"], "There is no run 'nothing'"),
        (["delete", "example"], "runs start with 'example'"),
        (["cancel", "nothing"], "0 queued or running jobs"),
        (["sql", "SELEC 1"], "syntax error"),
    ],
)
@pytest.mark.usefixtures("examples")
def test_errors_are_one_message(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(arguments)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preset": "standard"},
        {"preset": "standard", "ks": (1, 2, 4, 8, 16), "dense": False, "seed": 3},
        {"layers": (-1, "last"), "positive_label": "-1", "text_column": "it's $x", "part": "2"},
    ],
)
def test_the_stored_command_gives_the_same_config(settings):
    config = ProbeConfig(**settings)
    assert parse_config(ProbeConfig, shlex.split(config.command())[2:]) == config


def test_a_preset_fills_only_what_is_not_given():
    config = parse_config(ProbeConfig, ["--ks", "4", "2", "--preset", "standard"])
    assert (config.ks, config.n_label_shuffles) == ((2, 4), 50)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["probe", "--help"], ["sql", "SELECT 1"], ["runs"]]
)
def test_light_commands_load_no_torch(arguments):
    code = "import atexit, sys; from engine.cli.main import main\n"
    code += "atexit.register(lambda: print('torch' in sys.modules)); main()"
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout.split()[-1]) == (0, "False")


def test_a_folder_never_shadows_a_bundled_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code").mkdir()
    names = [ProbeConfig(data=name).data for name in ("code", "./code", "~$lock.xlsx")]
    assert names == ["code", str(tmp_path / "code"), "~$lock.xlsx"]
