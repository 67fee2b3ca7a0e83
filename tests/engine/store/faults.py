"""The writers and readers of the fault tests: the real runner and store, on a quick analysis."""

import dataclasses
import os
import random
import resource
import signal
import time

import pandas as pd

import engine
from engine.analyses import ANALYSES
from engine.core.outcome import Check, Origin, Outcome
from engine.jobs import runner
from engine.jobs.records import Job

ROWS = 500
WHOLE = """
    SELECT run_id, (SELECT count(*) FROM lens_curve c WHERE c.run_id = r.run_id) AS curve,
        (SELECT count(*) FROM checks c WHERE c.run_id = r.run_id) AS checks
    FROM (SELECT run_id FROM runs UNION ALL
        SELECT DISTINCT run_id FROM lens_curve ANTI JOIN runs USING (run_id)) r
"""


def quick_run(*_):
    draw = random.Random(0)
    curve = pd.DataFrame({"layer": range(ROWS), "kl": [draw.random() for _ in range(ROWS)]})
    return Outcome(
        Origin("toy", "", "cpu", "float32", "", ""),
        {"lens_curve": curve},
        [Check("a", True, 0, "")],
    )


def write(home, log, count=10**6, most_bytes=None):
    """Finish runs, and log each one's id as a user would see it returned."""
    os.environ["LAYERSCOPE_HOME"] = home
    ANALYSES["lens"] = dataclasses.replace(ANALYSES["lens"], run=quick_run)
    if most_bytes:  # Writes past this size fail, as on a full disk.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    log.send(None)
    for _ in range(count):
        job = Job.new(engine.LensConfig(model="toy"))
        try:
            runner.execute(job)
        except OSError:
            assert most_bytes
        log.send((job.id, job.state, job.message))
    if most_bytes:
        log.send(len(engine.query("FROM runs")))


def read(home, stop, reads):
    os.environ["LAYERSCOPE_HOME"] = home
    while not stop.is_set():
        assert_whole(engine.query(WHOLE))
        with reads.get_lock():
            reads.value += 1
        time.sleep(0.15)


def assert_whole(runs):
    assert (
        runs["run_id"].is_unique and (runs["curve"] == ROWS).all() and (runs["checks"] == 1).all()
    )
