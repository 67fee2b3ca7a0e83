import pytest

import engine
from engine import ProbeConfig
from engine.core.errors import CancelledError
from engine.jobs import queue, records, runner
from engine.model.model import Model
from tests.conftest import wait_for, workers_of, write_pairs

SLOW = {"n_random_subsets": 1000, "n_label_shuffles": 1000, "ks": (1, 2, 4, 8, 16, 32, 64, 100)}


def state_of(job):
    return next(found for found in queue.watch() if found.id == job.id)


def ended(job):
    return wait_for(lambda: not (now := state_of(job)).live and now)


@pytest.mark.long
def test_the_worker_runs_fails_cancels_and_is_replaced_when_killed(tiny, pairs, home, tmp_path):
    slow = ProbeConfig(model=tiny(), data=write_pairs(tmp_path / "big.csv", 3000), **SLOW)
    quick = ProbeConfig(model=tiny(), data=pairs)
    bad, cancelled, unstarted, killed, last = map(
        queue.submit, (ProbeConfig(model=tiny(), data=pairs, ks=[500]), slow, quick, slow, quick)
    )
    records.cancel(unstarted.id)
    assert len(workers_of(home)) == 1
    assert (ended(bad).state, ended(bad).field) == ("failed", "ks")

    wait_for(lambda: state_of(cancelled).stage.startswith("Fitting"))
    records.cancel(cancelled.id)
    assert ended(cancelled).state == ended(unstarted).state == "cancelled"

    wait_for(lambda: state_of(killed).stage.startswith("Fitting"))
    # If the cancel restarted the worker, a spare may have started, and exits for want of the lock.
    [worker] = wait_for(lambda: len(found := workers_of(home)) == 1 and found)
    worker.kill()
    assert ended(killed).state == "failed" and "killed during" in ended(killed).message

    assert ended(last).state == "done"
    assert engine.query("SELECT run_id FROM runs WHERE NOT example")["run_id"].tolist() == [last.id]


def test_a_cancelled_run_resumes_from_the_cache(tiny, tmp_path, monkeypatch):
    config = ProbeConfig(model=tiny(), data=write_pairs(tmp_path / "a.csv", 400), layers=[0])
    monkeypatch.setattr(runner, "REPORT_SECONDS", 0)
    batches, read = [], Model.read

    def counted(model, tokens, *rest):
        batches.append(tokens.numpy().tobytes())
        if len(batches) == 2:
            records.cancel("probe")
        return read(model, tokens, *rest)

    monkeypatch.setattr(Model, "read", counted)
    with pytest.raises(CancelledError):
        engine.run(config)
    assert [job.state for job in records.list_jobs()] == ["cancelled"]
    engine.run(config)
    assert len(batches) == len(set(batches)) > 2


def test_progress_reports_stages_and_time_left(tiny, pairs, monkeypatch):
    monkeypatch.setattr(runner, "REPORT_SECONDS", 0)
    seen = []
    job = records.Job.new(ProbeConfig(model=tiny(), data=pairs))
    runner.execute(job, lambda _: seen.extend(records.list_jobs()))
    fitting = [job for job in seen if job.stage.startswith("Fitting")]
    assert [job.fraction for job in fitting] == pytest.approx([0, 1 / 3, 2 / 3, 1])
    assert fitting[1].seconds_left > 0 and {job.state for job in seen} == {"running"}


def test_the_store_is_private(home):
    records.list_jobs()
    assert home.stat().st_mode & 0o077 == 0
