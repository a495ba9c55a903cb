"""Stores that others share: an MLflow server behind a proxy, PostgreSQL, and S3."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests

from flray.errors import InputError, StorageError
from flray.service.processes import Daemon, answers, reserved_port
from flray.tracking import mirror
from flray.tracking.connection import ARTIFACT_ROOT
from flray.tracking.spool import Spool
from flray.tracking.store import open_store, quiet_mlflow
from tests.end_to_end.support import LIGHT, SOME_ATTACK, Command, Gate, steps_of, store_of, wait_for
from tests.local import simulate
from tests.tracking.test_parts import Clients
from tests.tracking.tracked import grid_of, track, tracker_of

pytestmark = pytest.mark.slow
POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1"]
    command += [f"--backend-store-uri=sqlite:///{folder}/db", f"--artifacts-destination={folder}/a"]
    settings = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (
        reserved_port() as port,
        Daemon("MLflow", [*command, f"--port={port}"], settings) as server,
    ):
        server.wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"))
        yield f"http://127.0.0.1:{port}"


@contextmanager
def behind_a_proxy(mlflow, home, verdict):
    """`verdict(path, body)` is a status and a text in place of the server's, or None."""

    class Proxy(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if not (answer := verdict(self.path, body)):
                headers = {"Content-Type": self.headers.get("Content-Type", "")}
                reply = requests.request(
                    self.command, mlflow + self.path, data=body, headers=headers
                )
                answer = reply.status_code, reply.content
            self.send_response(answer[0])
            self.send_header("Content-Length", str(len(answer[1])))
            self.end_headers()
            self.wfile.write(answer[1])

        do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = relay

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy, quiet_mlflow():
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield open_store(home, f"http://127.0.0.1:{proxy.server_port}")
        finally:
            proxy.shutdown()


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        ("runs/create", (401, b"log in")),
        ("runs/create", (403, b'{"detail": "Forbidden"}')),
        ("mlflow-artifacts", (403, b"no")),
    ],
)
def test_a_credential_that_may_not_write_is_refused_at_the_start(mlflow, tmp_path, path, answer):
    with (
        behind_a_proxy(mlflow, tmp_path, lambda asked, _: path in asked and answer) as store,
        pytest.raises(InputError, match="refuses these credentials"),
    ):
        tracker_of(store, grid_of(tmp_path.name))


def test_a_credential_that_expires_stops_the_grid_and_loses_nothing(mlflow, tmp_path):
    def verdict(path, body):  # the grid's own params get through
        return "log-batch" in path and b'"accuracy"' in body and (401, b"expired")

    with behind_a_proxy(mlflow, tmp_path, verdict) as store:
        with pytest.raises(StorageError, match="refuses these credentials"):
            track(store, grid_of("expires"))
        assert list(tmp_path.glob("spool/*/*/checkpoint-*"))


def test_a_checkpoint_in_parts_passes_through_the_server(mlflow, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "MIRROR_SECONDS", 0)
    monkeypatch.setattr(mirror, "MIRROR_SHARE", float("inf"))
    with quiet_mlflow():
        store, run = open_store(tmp_path / "home", mlflow), Clients(tmp_path / "here")
        run_id = store.client.create_run(store.client.create_experiment("parts")).info.run_id
        copy = mirror.Mirror(store, run.spool, "cell")
        for changed in (5, 200, 5, 5):
            run.play(changed)
            copy.update(run_id)
        mirror.restore_mirror(store, run_id, there := Spool(tmp_path / "there"))
        assert len(store.files(run_id).list_artifacts(mirror.MIRRORED_PARTS)) == 3
    assert run.is_in(there.rewind())


def test_an_artifact_that_is_too_large_is_named_and_kept(mlflow, tmp_path, caplog):
    def verdict(path, body):
        return "partition.png" in path and (413, b"<html>nginx</html>")

    with behind_a_proxy(mlflow, tmp_path, verdict) as store:
        _, (result,) = track(store, grid_of("large"))
        assert "clients.csv" in {each.path for each in store.client.list_artifacts(result.run_id)}
    assert result.status == "finished"
    assert "refuses the artifact partition.png" in caplog.text
    assert (tmp_path / "too_large" / result.run_id / "partition.png").stat().st_size


class Postgres:
    """Debian's, with a cluster of its own. It refuses to run as root."""

    def __init__(self, folder, port):
        self._data, self._port = folder / "data", port
        self._user = "postgres" if os.getuid() == 0 else None
        (password := folder / "password").write_text("secret")
        if self._user:
            shutil.chown(folder, self._user)
        self._run(
            "initdb", "-U", "flray", "-A", "scram-sha-256", f"--pwfile={password}", "--no-sync"
        )
        self.uri = f"postgresql://flray:secret@127.0.0.1:{self._port}/postgres"

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k {self._data}"
        self._run("pg_ctl", "start", "-w", "-o", options, "-l", self._data / "log")

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def _run(self, program, *arguments):
        command = [POSTGRES / program, "-D", self._data, *arguments]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)


@pytest.fixture
def postgres():
    if not POSTGRES:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder, reserved_port() as port:
        (server := Postgres(Path(folder), port)).start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture
def bucket(monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    _, port = server.get_host_and_port()
    settings = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    settings |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
    settings |= {
        "MLFLOW_S3_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        ARTIFACT_ROOT: "s3://runs/flray",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    boto3.client("s3", endpoint_url=settings["MLFLOW_S3_ENDPOINT_URL"]).create_bucket(Bucket="runs")
    yield
    server.stop()


def test_a_grid_outlasts_a_restart_of_postgresql_and_another_machine_reads_it_all(
    postgres, bucket, tmp_path
):
    with (
        quiet_mlflow(),
        pytest.raises(InputError, match="password authentication failed") as raised,
    ):
        open_store(tmp_path, postgres.uri.replace("secret", "wrong"))
    assert "wrong" not in str(raised.value)

    gate = Gate(tmp_path, at=2)
    values = {"clients": SOME_ATTACK, "attack": gate.attack}
    job = LIGHT | values | {"grid": {"seed": [0, 1]}}
    command = Command(tmp_path, job, MLFLOW_TRACKING_URI=postgres.uri)
    gate.wait()
    postgres.stop()
    gate.open()
    try:
        wait_for(lambda: all(w in command.log.read_text() for w in ("not answer", "[2/2]")), 60)
    finally:
        postgres.start()
    results = command.results()
    assert [r["model_sha256"] for r in results] == [simulate(seed=s, **values).sha for s in (0, 1)]

    elsewhere = store_of(tmp_path / "elsewhere", postgres.uri)
    assert not (tmp_path / "home" / "artifacts").exists()
    for result in results:
        assert steps_of(elsewhere, result["run_id"]) == [1, 2, 3]
        files = Path(elsewhere.client.download_artifacts(result["run_id"], "", tmp_path / "home"))
        assert (files / "clients.csv").stat().st_size
    assert "no report" not in command.log.read_text()
