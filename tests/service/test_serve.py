"""A real `flray serve`, used from a user's shell."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests

from flray.actors.startup import USER_HOME, private_environment
from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.service.processes import answers
from flray.tracking.sealing import SEALED
from flray.tracking.store import open_store, quiet_mlflow
from tests.local import SMALL, simulate

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
NAME = '=it\'s "$(touch hacked)" `id` é'
PLUGIN = """
from pathlib import Path

import flray
import served_helper


class BySamples(flray.Selector):
    depends_on = []

    def select(self, reports, context):
        context.log("at_home", Path.home().name == "user")
        return [served_helper.weight(report) for report in reports]
"""


class User:
    """A home, a project folder and a shell in which no virtual environment is active."""

    def __init__(self, folder):
        self.home, self.project = folder / "user", folder / "user" / "my projéct"
        self.project.mkdir(parents=True)
        (self.project / ".venv").symlink_to(BIN.parent)
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = {name: value for name, value in os.environ.items() if "RAY_" not in name}
        self.env |= private_environment(self.home) | {"PATH": os.defpath}
        self.env |= {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
        del self.env[USER_HOME]
        self.config = self.project / "job.json"
        small = {"resources": {"actors": 1}, "tracking": {"save_model": False}}
        self.config.write_text(json.dumps(SMALL | small))

    def run(self, program, *arguments, status=0, **env):
        command = [BIN / program, *map(str, arguments)]
        done = subprocess.run(
            command, env=self.env | env, cwd=self.project, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    @contextmanager
    def server(self, *arguments, stop=signal.SIGTERM):
        """Yields what it prints. Once stopped, none of its processes may be left."""
        command = [self.project / ".venv" / "bin" / "python", "-m", "flray", *arguments]
        with psutil.Popen(command, env=self.env, cwd=self.home, stdout=subprocess.PIPE) as process:
            self.process = process
            try:
                banner = ""
                while "Ctrl-C" not in banner:
                    assert (line := process.stdout.readline()), banner
                    banner += line.decode()
                yield banner
                family = [process, *process.children(recursive=True)]
                assert listening(family) == {"127.0.0.1"}
            finally:
                process.send_signal(stop)
            assert process.wait() == 130
        assert [each for each in family if is_alive(each)] == []

    def serve(self, **options):
        return self.server("serve", "--ray-port=0", "--mlflow-port=0", **options)

    def runs(self, name):
        """The cells' runs, read from the store's file as an embedded run would."""
        with quiet_mlflow():
            store = open_store(self.home / ".flray")
        runs = store.runs(store.client.get_experiment_by_name(name).experiment_id)
        return [run for run in runs if "flray.cell_id" in run.data.tags]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def listening(processes):
    hosts = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            hosts |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
    return {host.removeprefix("::ffff:") for host in hosts}


def open_to_strangers(service):
    """Its ports that answer a request for runs, jobs or metrics which has no token."""
    found = []
    for process in service.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            ports = {c.laddr.port for c in process.net_connections() if c.status == "LISTEN"}
            paths = ("metrics", "api/jobs/", "logs/", "version")
            urls = (f"http://127.0.0.1:{port}/{path}" for port in ports for path in paths)
            found += filter(answers, urls)
    return found


def after(label, text):
    return re.search(rf"{label}: (\S+)", text)[1]


def artifact(link, run, name):
    server, secret = link.split("/?token=")
    wanted = {"run_id": run.info.run_id, "path": name}
    reply = requests.get(
        f"{server}/get-artifact", wanted, headers={"Authorization": f"Bearer {secret}"}
    )
    reply.raise_for_status()
    return reply.text


def test_a_job_with_a_plugin_gives_the_local_cell(tmp_path):
    user = User(tmp_path)
    (user.project / "mine.py").write_text(PLUGIN)
    (user.project / "served_helper.py").write_text("def weight(report): return report.samples")
    defense = f"{user.project}/mine.py:BySamples"
    overrides = [f"name={NAME}", f"defense={defense}"]

    with user.serve() as banner:
        ray, mlflow = after("Ray", banner), after("MLflow", banner)
        assert requests.get(f"{ray}/api/jobs/").status_code == 401
        # The server has no use for this password, but the job must not show it.
        password = uuid.uuid4().hex
        uri = mlflow.partition("/?")[0].replace("//", f"//me:{password}@")
        done = user.run("flray", "submit", "job.json", *overrides, MLFLOW_TRACKING_URI=uri)
        output = done.stdout
        token = (user.home / ".ray" / "auth_token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}"}
        record = f"{ray}/api/jobs/{after('Job', output)}"
        job, log = (requests.get(record + end, headers=headers).json() for end in ("", "/logs"))
        commands = [each.info for each in psutil.process_iter(["cmdline"])]
        (run,) = user.runs(NAME)
        assert "BySamples" in artifact(mlflow, run, "config.yaml")

    assert job["status"] == "SUCCEEDED"
    assert job["entrypoint"] == "python -m flray run job/submitted.yaml"
    assert "Watch it" in log["logs"] and SEALED in job["runtime_env"]["env_vars"]
    shown = f"{job} {log} {commands} {done.stderr} {run}"
    assert not [each for each in (mlflow.partition("=")[2], token, password) if each in shown]
    assert not (user.home / ".ray" / "auth_token").stat().st_mode & 0o077
    assert f"{mlflow}#/experiments/{run.info.experiment_id}/" in output
    assert run.data.tags["flray.cell_id"] == prepare(load_job(user.config, overrides)).cells[0].id
    assert run.data.tags["flray.model_sha256"] == simulate(defense=defense).sha
    assert run.data.metrics["defense/at_home"] == 1
    assert run.info.artifact_uri.startswith((user.home / ".flray").as_uri())


@pytest.mark.slow
def test_rays_own_commands_and_stopping(tmp_path):
    user = User(tmp_path)
    endless = ["flray", "submit", "job.json", "rounds=1000000", "--no-wait"]

    def training(name):
        while not any(run.data.metrics for run in user.runs(name)):
            time.sleep(0.5)

    with user.serve(stop=signal.SIGINT) as banner:
        assert open_to_strangers(user.process) == []
        at = f"--address={after('Ray', banner)}"
        job_id = after("Job", user.run(*endless, "name=stopped").stdout)
        training("stopped")
        assert "RUNNING" in user.run("ray", "job", "status", at, job_id).stdout
        assert "Plan: 1 cell" in user.run("ray", "job", "logs", at, job_id).stdout
        user.run("ray", "job", "stop", at, job_id)
        assert [run.info.status for run in user.runs("stopped")] == ["KILLED"]

        user.run("ray", "job", "submit", at, "--", "flray", "run", user.config, "name=plain")
        assert [run.info.status for run in user.runs("plain")] == ["FINISHED"]

        user.run(*endless, "name=left")
        training("left")
    assert [run.info.status for run in user.runs("left")] == ["KILLED"]

    # The experiment that the server made takes an embedded run, and `flray ui` shows both.
    assert (
        user.run("flray", "run", "job.json", "name=plain", "grid.seed=[0,1]").stderr.count(
            "already finished"
        )
        == 1
    )
    with user.server("ui", "--port=0") as banner:
        runs = user.runs("plain")
        assert f"#/experiments/{runs[0].info.experiment_id}/" in after("plain", banner)
        configs = [artifact(after("MLflow", banner), run, "config.yaml") for run in runs]
    assert [after("seed", config) for config in configs] == ["1", "0"]


@pytest.mark.slow
def test_from_a_wheel_with_data_and_with_what_the_cluster_cannot_reach(tmp_path):
    user, source, site = User(tmp_path), tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "flray", source / "flray")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    user.run("python", "-m", "pip", "install", *offline, "--target", site, source)
    shutil.rmtree(source)
    np.savez(user.project / "set.npz", x=np.eye(80), y=np.arange(80) % 2)
    submit = ["python", "-m", "flray", "submit", "job.json"]

    with user.serve() as banner, socket.socket() as silent:
        data = "data={name: npz, path: set.npz}"
        user.run(*submit, data, "--upload-data", PYTHONPATH=str(site))
        (run,) = user.runs("job")
        assert run.info.status == "FINISHED"
        assert run.data.params["data.path"].endswith("data-0/my projéct/set.npz")
        assert run.data.tags["flray.cell_id"] == (
            prepare(load_job(user.config, [data.replace("set", f"{user.project}/set")])).cells[0].id
        )

        failed = user.run(*submit, "data={name: npz, path: no.npz}", "--no-wait", status=2)
        assert "no.npz on this machine" in failed.stderr

        silent.bind(("127.0.0.1", 0))
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        failed = user.run(*submit, "--no-wait", status=2, MLFLOW_TRACKING_URI=uri)
        assert f"cannot reach MLflow at {uri}" in failed.stderr

        failed = user.run(*submit, status=2, RAY_AUTH_TOKEN="another")
        assert "did not accept this machine's token" in failed.stderr

        # MLflow's own client finds its way in by the wheel's entry point.
        served = {"MLFLOW_TRACKING_URI": after("MLflow", banner).partition("/?")[0]}
        search = ["mlflow", "experiments", "search"]
        assert (
            "MLFLOW_TRACKING_AUTH=flray"
            in user.run(*search, status=1, MLFLOW_TRACKING_AUTH="", **served).stderr
        )
        found = user.run(*search, PYTHONPATH=str(site), MLFLOW_TRACKING_AUTH="flray", **served)
        assert "job" in found.stdout
