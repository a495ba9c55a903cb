"""Ray's own autoscaler starts and stops workers for flray's jobs, on this machine."""

import logging
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from flray.actors import autoscaler, cluster, ray_internals
from tests.actors.test_hosts import ISOLATED

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("launcher", ["ray_up", "kuberay"])
def test_an_empty_cluster_grows_with_its_jobs_and_shrinks_again(launcher, tmp_path):
    allowed = subprocess.run([*ISOLATED, "true"], capture_output=True, text=True)
    if allowed.returncode:
        pytest.skip(f"namespaces are not allowed here: {allowed.stderr.strip()}")
    command = [*ISOLATED, sys.executable, "-m", "tests.actors.autoscaled", launcher, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    logs = "".join(f"\n== {p}\n{p.read_text()[-3000:]}" for p in sorted(tmp_path.glob("*.log")))
    assert done.stdout.endswith("all is well\n"), done.stderr[-3000:] + logs


@pytest.fixture
def head_pod(monkeypatch, tmp_path):
    """Its account's request for the RayCluster gets what `head_pod.answer` gives."""

    class Client:
        def __init__(self, namespace):
            assert namespace == "research"

        def get(self, path):
            assert path == "rayclusters/flray"
            return Client.answer()

    (tmp_path / "namespace").write_text("research")
    monkeypatch.setenv("RAY_CLUSTER_NAME", "flray")
    monkeypatch.setattr(autoscaler, "PODS_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setattr(ray_internals, "logs_folder", lambda: str(tmp_path))
    module = "ray.autoscaler._private.kuberay.node_provider"
    monkeypatch.setattr(f"{module}.KubernetesHttpApiClient", Client)
    return Client


def test_the_shipped_groups_count_only_while_they_are_autoscaled(head_pod):
    *_, shipped = yaml.safe_load_all((ROOT / "deploy/kubernetes/raycluster.yaml").read_text())
    shipped["metadata"]["namespace"] = "research"
    head_pod.answer = lambda: shipped
    nodes = cluster.possible_nodes()
    assert len(nodes) == 9
    assert cluster.most_of(nodes) == {"CPU": 64, "GPU": 4, "crypto": 64}
    del shipped["spec"]["enableInTreeAutoscaling"]
    assert cluster.possible_nodes() == []


def test_a_pod_that_may_not_read_its_cluster_says_so(head_pod, caplog, monkeypatch):
    from requests import HTTPError

    def refuse():
        raise HTTPError("403 Client Error: Forbidden")

    head_pod.answer = refuse
    monkeypatch.setattr(autoscaler, "log", logging.getLogger("heard"))
    assert cluster.possible_nodes() == []
    assert "(403 Client Error: Forbidden), so only those that are up count" in caplog.text


def test_a_list_of_hosts_is_planned_for_as_it_is_found(tmp_path):
    provider = {"type": "local", "head_ip": "10.0.0.1", "worker_ips": ["10.0.0.2"]}
    (file := tmp_path / "hosts.yaml").write_text(yaml.dump({"provider": provider}))
    config = ray_internals.autoscaler_config_in(file)
    assert config["max_workers"] == 1 and cluster.launchable_nodes(config) == []
