"""`flray run` as a process, with its own embedded Ray, interrupted and killed."""

import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from flray.service.processes import reserved_port
from tests.end_to_end.support import (
    LIGHT,
    SOME_ATTACK,
    Command,
    Gate,
    any_alive,
    runs_of,
    steps_of,
    store_of,
    wait_for,
)
from tests.local import simulate

OWN_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def command_line(pid):
    with suppress(psutil.Error):
        return " ".join(psutil.Process(pid).cmdline())
    return ""


def statuses(store):
    return [[run.info.status for run in runs] for runs in runs_of(store, "job")]


@pytest.mark.slow
def test_an_interrupted_and_then_killed_grid_resumes_in_the_same_runs(tmp_path):
    gate = Gate(tmp_path, at=5, pause=0.7)
    values = {"rounds": 6, "clients": SOME_ATTACK, "defense": "centered_clipping"}
    job = LIGHT | values | {"grid": {"attack": ["none", gate.attack]}}

    def stopped_by(signal_number, status):
        command = Command(tmp_path, job)
        gate.wait()
        store, family = store_of(tmp_path / "home"), command.family()
        wait_for(lambda: statuses(store) == [["RUNNING"], ["FINISHED", "RUNNING"]])
        (folder,) = {m for pid in family for m in re.findall(r"/tmp/flray-\w+", command_line(pid))}
        command.process.send_signal(signal_number)
        command.results(status)
        wait_for(lambda: not any_alive(family), 20)
        assert not Path(folder).exists()
        assert "Traceback" not in command.log.read_text()
        return store

    store = stopped_by(signal.SIGINT, 130)
    assert statuses(store) == [["KILLED"], ["FINISHED", "KILLED"]]
    run_ids = [run.info.run_id for run in runs_of(store, "job")[1]]
    stopped_by(signal.SIGKILL, -signal.SIGKILL)
    max((tmp_path / "home").rglob("checkpoint-*")).write_bytes(b"damaged")
    gate.open()

    last = Command(tmp_path, job)
    results = last.results()
    assert re.search("is damaged.*resuming after round", last.log.read_text(), re.DOTALL)
    assert [result["run_id"] for result in results] == run_ids
    assert results[1]["model_sha256"] == simulate(**values).sha
    assert steps_of(store, run_ids[1]) == [1, 2, 3, 4, 5, 6]
    assert len(results[1]["round_seconds"]) == 6
    assert statuses(store) == [["FINISHED"], ["FINISHED", "FINISHED"]]


@pytest.mark.slow
def test_grids_started_at_once_on_a_fresh_store_share_their_cells(tmp_path):
    job = LIGHT | {"grid": {"seed": [0, 1, 2]}}
    twins = [Command(tmp_path, job) for _ in range(2)]
    first, second = (twin.results() for twin in twins)
    assert first == second
    logs = "".join(twin.log.read_text() for twin in twins)
    assert logs.count("round 1/3") == 3
    assert statuses(store_of(tmp_path / "home")) == [["FINISHED"], ["FINISHED"] * 3]


def test_an_embedded_run_connects_to_nothing_but_loopback(tmp_path):
    if not all(map(shutil.which, ("strace", "unshare", "ip"))) or subprocess.call(
        [*OWN_NETWORK, "true"]
    ):
        pytest.skip("needs strace and a network namespace")
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "connect,sendto,sendmmsg", "-o", str(trace)]
    job = LIGHT | {"encryption": "she", "tracking": {"save_model": True}}
    Command(tmp_path, job, prefix=OWN_NETWORK + strace).results()
    addresses = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', trace.read_text())
    assert addresses
    assert set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@contextmanager
def mlflow_server(folder, port):
    options = f"--port {port} --workers 1 --backend-store-uri sqlite:///{folder}/server.db"
    server = psutil.Popen(
        [sys.executable, "-m", "mlflow", "server", *options.split()],
        cwd=folder,
        env={"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
    )
    try:
        wait_for(lambda: answers(port))
        yield
    finally:
        for process in (*server.children(recursive=True), server):
            process.kill()


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def port():
    with reserved_port() as number:
        yield number


@pytest.mark.slow
def test_a_new_machine_resumes_from_mlflow_and_outlasts_a_minute_without_it(tmp_path, port):
    uri, gate = f"http://127.0.0.1:{port}", Gate(tmp_path, at=5, pause=0.7)
    values = {"rounds": 8, "clients": SOME_ATTACK, "defense": "foolsgold"}
    job = LIGHT | values | {"grid": {"attack": [gate.attack, "none"]}}
    with mlflow_server(tmp_path, port):
        first = Command(tmp_path, job, MLFLOW_TRACKING_URI=uri)
        gate.wait()
        wait_for(lambda: list(tmp_path.glob("mlartifacts/**/checkpoint/*.zip")))
        first.process.kill()
        second = Command(tmp_path, job, MLFLOW_TRACKING_URI=uri, FLRAY_HOME=str(tmp_path / "new"))
        gate.wait()
    gate.open()
    time.sleep(60)
    assert re.search(
        r"resuming after round.*\[2/2\] attack=none: fin", second.log.read_text(), re.S
    )
    with mlflow_server(tmp_path, port):
        results, store = second.results(), store_of(tmp_path / "new", uri)
        assert results[0]["model_sha256"] == simulate(**values).sha
        assert [steps_of(store, each["run_id"]) for each in results] == [[*range(1, 9)]] * 2
        assert statuses(store) == [["FINISHED"], ["FINISHED", "FINISHED"]]
    assert not list(tmp_path.glob("mlartifacts/**/checkpoint/*.zip"))
