"""For tests that start real processes."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from flray.home import flray_home
from flray.tracking import schema
from flray.tracking.store import open_store, quiet_mlflow
from tests.local import PLUGINS, SMALL

LIGHT = SMALL | {"resources": {"actors": 1, "parallel_cells": 1}, "tracking": {"save_model": False}}
SOME_ATTACK = {"count": 6, "malicious": 0.2}


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return value


class Gate:
    """Holds a cell in the middle of a round, until the test has done its harm."""

    def __init__(self, folder, at, pause=0.0):
        self.path, self.reached = folder / "gate.closed", folder / "gate.reached"
        gate = str(folder / "gate")  # no file of that name: it would count as an input
        self.attack = {"name": f"{PLUGINS}:Waits", "gate": gate, "at": at, "pause": pause}
        self.path.touch()

    def wait(self):
        wait_for(self.reached.exists)
        self.reached.unlink()

    def open(self):
        self.path.unlink()


def store_of(home=None, uri=None):
    with quiet_mlflow():
        return open_store(home or flray_home(), uri)


def runs_of(store, name):
    """The parents and the cells, oldest first."""
    runs = list(store.runs(store.experiment(name).experiment_id))[::-1]
    parents = [run for run in runs if schema.GRID_ID in run.data.tags]
    cells = [run for run in runs if not run.data.tags.keys() & {schema.GRID_ID, schema.LINK}]
    return parents, cells


def steps_of(store, run_id, metric="accuracy"):
    return sorted(point.step for point in store.client.get_metric_history(run_id, metric))


class Command:
    """`flray run --json` in a process of its own."""

    def __init__(self, folder, values, *arguments, prefix=(), cwd=None, **environment):
        (job := folder / "job.json").write_text(json.dumps(values))
        self.log = folder / f"log-{time.monotonic_ns()}.txt"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "flray", "run", str(job), "--json", *arguments],
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=cwd,
                env=os.environ | {"FLRAY_HOME": str(folder / "home")} | environment,
                # A test run in a shell's background would hand down an ignored Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def results(self, status=0):
        output = self.process.communicate()[0]
        assert self.process.returncode == status, self.log.read_text()
        return json.loads(output) if output else None

    def family(self):
        return [self.process.pid, *(c.pid for c in psutil.Process(self.process.pid).children(True))]


def any_alive(pids):
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return True
    return False
