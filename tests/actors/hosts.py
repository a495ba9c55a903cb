"""The scene of test_hosts.py. It runs in namespaces of its own, which end all that it starts."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from flray.actors.startup import private_environment
from flray.service.processes import answers
from tests.end_to_end.support import runs_of, steps_of, store_of, wait_for
from tests.local import simulate

ROOT, BIN = Path(__file__).parents[2], Path(sys.executable).parent
LAPTOP, HEAD, FIRST, LATE = (f"10.77.0.{n}" for n in (1, 2, 3, 4))
MLFLOW, DASHBOARD = f"http://{HEAD}:5000", f"http://{HEAD}:8265"
TOKEN = "a" * 64
SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": TOKEN,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_enable_worker_prestart": "0",
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "5000",
    "RAY_health_check_failure_threshold": "3",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PATH": f"{BIN}:{os.environ['PATH']}",
}
PLUGIN = """
import time
from pathlib import Path

import flray
import helper


class Shifts(flray.Attack):
    def poison_data(self, x, y, context):
        return x, (y + helper.SHIFT) % 3

    def observe(self, step):
        self.state["round"] = self.state.get("round", 0) + 1
        gate = Path.home() / f"gate{self.state['round']}"
        if gate.exists():
            gate.with_suffix(".reached").mkdir(exist_ok=True)
        while gate.exists():
            time.sleep(0.1)
"""


def shell(command):
    subprocess.run(command, shell=True, check=True)


class Host:
    """Its /mnt is its own, and it sees neither the others' folders nor flray's source."""

    def __init__(self, scratch, name, address):
        self.name, self.address, self._scratch = name, address, scratch
        (folder := scratch / name).mkdir()
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.folder, inside = folder, f"ip -n {name}"
        shell(
            f"ip netns add {name} && "
            f"ip link add name {name} type veth peer name eth0 netns {name} && "
            f"ip link set dev {name} master br0 up && {inside} addr add {address}/24 dev eth0 && "
            f"{inside} link set eth0 up && {inside} link set lo up && "
            f"{inside} route add default via {LAPTOP}"
        )

    def start(self, command, **settings):
        hidden = (self._scratch, ROOT / "flray", ROOT / "tests", "/dev/shm")
        steps = [f"mount --bind {shlex.quote(str(self.folder))} /mnt", "cd /mnt"]
        steps += [f"mount -t tmpfs none {shlex.quote(str(path))}" for path in hidden]
        own = private_environment(Path("/mnt")) | {"TMPDIR": "/mnt", "FLRAY_USER_HOME": "/mnt"}
        own |= {"XDG_CACHE_HOME": "/mnt/cache", "FLRAY_HOME": "/mnt/flray", "PYTHONPATH": ""}
        with (self._scratch / f"{self.name}.log").open("a") as log:
            subprocess.Popen(
                ["ip", "netns", "exec", self.name, "sh", "-c", " && ".join([*steps, command])],
                env=os.environ | own | SETTINGS | settings,
                stdout=log,
                stderr=log,
            )

    def start_ray(self, options, **settings):
        common = f"--block --node-ip-address={self.address} --object-store-memory=300000000"
        self.start(f"ray start {common} --disable-usage-stats {options}", **settings)


def living_nodes():
    import requests

    headers = {"Authorization": f"Bearer {TOKEN}"}
    found = requests.get(f"{DASHBOARD}/api/v0/nodes", headers=headers, timeout=60).json()
    nodes = found["data"]["result"]["result"]
    return {node["node_ip"]: node["node_id"] for node in nodes if node["state"] == "ALIVE"}


def write_project(folder):
    folder.mkdir()
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    (folder / "plugin.py").write_text(PLUGIN)
    (folder / "helper.py").write_text("SHIFT = 1")
    x = np.random.default_rng(0).standard_normal((300, 5))
    np.savez(folder / "mine.npz", x=x, y=x[:, :3].argmax(axis=1))
    cell = {
        "rounds": 6,
        "data": {"name": "npz", "path": str(folder / "mine.npz")},
        "model": "mlp",
        "clients": {"count": 6, "attackers": 2},
        "training": {"lr": 0.1},
        "attack": f"{folder}/plugin.py:Shifts",
        "encryption": "she",
    }
    (folder / "job.json").write_text(json.dumps(cell | {"name": "hosts", "grid": {"seed": [0, 1]}}))
    return cell


def main(scratch):
    torch.set_num_threads(1)
    shell(
        "mount -t tmpfs none /run && ip link set lo up && ip link add br0 type bridge && "
        f"ip addr add {LAPTOP}/24 dev br0 && ip link set br0 up"
    )
    hosts = {"head": HEAD, "first": FIRST, "late": LATE}
    head, first, late = (Host(scratch, *each) for each in hosts.items())
    cell = write_project(project := scratch / "project")
    for gate in ("gate2", "gate4"):
        (head.folder / gate).touch()

    head.start(f"mlflow server --host={HEAD} --workers=1 --backend-store-uri=sqlite:////mnt/db")
    head.start_ray(
        f"--head --num-cpus=0 --temp-dir=/mnt/ray --dashboard-host={HEAD}",
        MLFLOW_TRACKING_URI=MLFLOW,
    )
    wait_for(lambda: answers(f"{DASHBOARD}/api/jobs/", {"Authorization": f"Bearer {TOKEN}"}))
    wait_for((head.folder / "ray" / "ray_current_cluster").exists)
    first.start_ray(f"--address={HEAD}:6379 --num-cpus=1")
    wait_for(lambda: FIRST in living_nodes() and answers(f"{MLFLOW}/health"))

    with (scratch / "submit.log").open("w") as log:
        job = subprocess.Popen(
            [sys.executable, "-m", "flray", "submit", project / "job.json", "--upload-data"]
            + ["--address", DASHBOARD],
            env=os.environ | private_environment(project) | SETTINGS,
            stdout=log,
            stderr=log,
        )

    def reach(gate):
        wait_for(lambda: (head.folder / f"{gate}.reached").exists() or job.poll() is not None)
        assert job.poll() is None

    reach("gate2")
    late.start_ray(f"--address={HEAD}:6379 --num-cpus=1")
    wait_for(lambda: LATE in living_nodes())
    (head.folder / "gate2").unlink()
    reach("gate4")
    shell("ip link set dev first down")
    (head.folder / "gate4").unlink()
    assert job.wait(timeout=300) == 0
    assert "lost a worker" in (scratch / "submit.log").read_text()

    store = store_of(scratch / "reader", MLFLOW)
    _, runs = runs_of(store, "hosts")
    assert len(runs) == 2
    for run in runs:
        tags, run_id = run.data.tags, run.info.run_id
        assert tags["flray.model_sha256"] == simulate(seed=int(run.data.params["seed"]), **cell).sha
        assert tags["flray.crypto_nodes"] == living_nodes()[LATE]
        assert steps_of(store, run_id) == [*range(1, 7)]
        (target := scratch / run_id).mkdir()
        files = Path(store.client.download_artifacts(run_id, "", target))
        assert {"clients.csv", "config.yaml", "model"} <= {path.name for path in files.iterdir()}
        assert (files / "model" / "MLmodel").stat().st_size
    print("all is well")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
