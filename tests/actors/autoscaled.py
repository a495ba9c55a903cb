"""The scene of test_autoscaler.py. It runs in namespaces of its own, which end all that it starts.

The clusters are the shipped ones, with smaller workers and no MLflow server.
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import yaml

from flray.actors.startup import NICENESS, private_environment
from flray.service.processes import answers
from tests.actors.hosts import ROOT, SETTINGS, TOKEN, shell
from tests.actors.providers import ADDRESS, SHARING, Instances, Kubernetes, Process
from tests.end_to_end.support import wait_for
from tests.local import SMALL

DASHBOARD = "http://127.0.0.1:8265"
GATE = """
import time
from pathlib import Path

from flray.defenses.fedavg import FedAvg


class Gate(FedAvg):
    def select(self, reports, context):
        while context.round == 2 and not (Path.home() / "open").exists():
            (Path.home() / "reached").touch()
            time.sleep(0.1)
        return super().select(reports, context)
"""


def as_ray_up():
    from ray.autoscaler._private.util import prepare_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    config["provider"] = {"type": "external", "module": f"{Instances.__module__}.Instances"}
    config |= {"file_mounts": {}}
    types = config["available_node_types"]
    types["gpu"]["resources"]["CPU"] = 2
    types["cpu"]["resources"] = {"CPU": 4, "crypto": 4}

    def set_idle_seconds(seconds):
        config["idle_timeout_minutes"] = seconds / 60
        (draft := Path.home() / "draft").write_text(json.dumps(config))
        draft.replace(Path.home() / "ray_bootstrap_config.yaml")

    set_idle_seconds(60 * config["idle_timeout_minutes"])
    command = re.sub(r"MLFLOW_TRACKING_URI=\S+", "", config["head_start_ray_commands"][-1])
    variables = {
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": "head",
        "RAY_NODE_TYPE_NAME": "head",
        "RAY_OVERRIDE_RESOURCES": json.dumps(types["head"]["resources"]),
    }
    Process("head", f"{command} --block {SHARING}", os.environ | variables)
    return set_idle_seconds


def as_kuberay():
    documents = yaml.safe_load_all((ROOT / "deploy/kubernetes/raycluster.yaml").read_text())
    (cluster,) = (each for each in documents if each["kind"] == "RayCluster")
    gpu, cpu = cluster["spec"]["workerGroupSpecs"]
    gpu["rayStartParams"]["num-cpus"], cpu["rayStartParams"]["num-cpus"] = "2", "4"
    Kubernetes(cluster).start_head()
    return lambda seconds: cluster["spec"]["autoscalerOptions"].update(idleTimeoutSeconds=seconds)


def workers():
    names = (path.name.split("-")[0] for path in (Path.home() / "running").iterdir())
    return Counter(name for name in names if name in ("gpu", "cpu"))


def run_job(expected, **values):
    """Holds the job in its second round until it has planned for just these workers."""
    home = Path.home()
    for mark in ("open", "reached"):
        (home / mark).unlink(missing_ok=True)
    tracking = {"save_model": False, "save_pictures": False}
    values |= {"defense": "gate.py:Gate", "tracking": tracking}
    (home / "job.json").write_text(json.dumps(SMALL | values))
    command = [sys.executable, "-m", "flray", "submit", "job.json", "--address", DASHBOARD]
    with (output := home / "submit.log").open("w") as log:
        job = subprocess.Popen(command, cwd=home, stdout=log, stderr=log)

    def is_ready():
        assert job.poll() is None, "the job has ended"
        planned = f"Cluster: {1 + sum(expected.values())} nodes" in output.read_text()
        return planned and (home / "reached").exists()

    wait_for(is_ready, seconds=400)
    assert workers() == expected, workers()
    found = psutil.process_iter(["name", "nice"])
    priorities = {
        each.info["nice"] for each in found if each.info["name"].startswith("ray::Client")
    }
    assert priorities == {os.nice(0)}, priorities
    (home / "open").touch()
    assert job.wait() == 0


def join_in_a_job_that_reserves_resources():
    """Ray then sets the workers' niceness itself."""
    program = "from flray.actors.startup import connect\nwith connect('auto'): pass"
    submit = ["ray", "job", "submit", "--address", DASHBOARD, "--entrypoint-memory", "1024", "--"]
    subprocess.run([*submit, "python", "-c", program], check=True, stdout=sys.stderr)


def main(launcher, scratch):
    assert os.getpid() == 1, "not in namespaces of its own"
    shell("mount -t tmpfs none /var/run && mount -t tmpfs none /mnt && ip link set lo up")
    shell(f"ip addr add {ADDRESS} dev lo && ip route add default dev lo src {ADDRESS}")
    home = Path(scratch)
    os.environ |= private_environment(home) | SETTINGS | {"FLRAY_USER_HOME": scratch}
    os.environ |= {"RAY_TMPDIR": "/mnt", "PYTHONPATH": str(ROOT), "FLRAY_HOME": f"{home}/flray"}
    os.environ |= {"AUTOSCALER_UPDATE_INTERVAL_S": "2", "RAY_prestart_worker_first_driver": "0"}
    for name in list(os.environ):  # a launcher sets none of these
        if name == NICENESS or name.startswith("RAY_health_check"):
            del os.environ[name]
    (home / "running").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks which cloud it is in
    (home / "gate.py").write_text(GATE)
    try:
        set_idle_seconds = {"ray_up": as_ray_up, "kuberay": as_kuberay}[launcher]()
        wait_for(lambda: answers(f"{DASHBOARD}/api/jobs/", {"Authorization": f"Bearer {TOKEN}"}))
        join_in_a_job_that_reserves_resources()
        assert not workers()
        run_job({"gpu": 1}, clients={"count": 2})
        assert workers() == {"gpu": 1}  # which the next job finds, and could make do with
        run_job({"gpu": 2, "cpu": 1}, clients={"count": 4}, encryption="she")
        set_idle_seconds(1)
        wait_for(lambda: not workers())
    finally:
        shell(f"cp /mnt/ray/session_latest/logs/monitor.log {home} || true")
    print("all is well")


if __name__ == "__main__":
    main(*sys.argv[1:])
