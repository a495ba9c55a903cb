"""Real clusters of several nodes on this machine, with logical GPUs."""

import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import pytest
import yaml

import flray
from flray.actors import cluster as nodes_of
from flray.actors.scaling import Scaler
from flray.actors.startup import private_environment, private_folder
from flray.config.sections import Resources
from flray.environment import environment
from flray.grid.demand import GB, Demand, Node
from flray.home import flray_home
from flray.tracking.store import open_store, quiet_mlflow
from tests.end_to_end.support import wait_for
from tests.local import SMALL, simulate

GPU_NODE = {"num_cpus": 4, "num_gpus": 1, "memory": 8 * GB}
CPU_NODE = {"num_cpus": 1, "resources": {"crypto": 1}, "memory": 8 * GB}
GATE = """
import time
from pathlib import Path

import ray

from flray.defenses.fedavg import FedAvg


class Gate(FedAvg):
    def select(self, reports, context):
        here = Path(__file__).parent
        if context.round == 3:
            (here / f"{ray.get_runtime_context().get_node_id()}.server").touch()
            while not (here / "open").exists():
                time.sleep(0.1)
        return super().select(reports, context)
"""


@pytest.fixture
def may_grow_to(monkeypatch):
    """The test plays the autoscaler, to time its nodes. test_autoscaler.py has Ray's own."""
    monkeypatch.setenv("RAY_enable_autoscaler_v2", "1")
    return lambda nodes: monkeypatch.setattr(nodes_of, "possible_nodes", lambda: nodes)


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    """A head without CPUs, as in cluster.yaml, with this process as its driver."""
    monkeypatch.setenv("FLRAY_HOME", str(tmp_path / "home"))
    with private_folder() as folder:
        settings = {
            "FLRAY_USER_HOME": str(folder),
            "RAY_TMPDIR": str(folder),
            # Or each node starts a process for each of its CPUs, which no actor here would use.
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }
        with environment(private_environment(folder) | settings):
            import ray
            from ray.cluster_utils import Cluster

            monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
            # Or a grid that outlives a failed test would start a Ray of its own.
            monkeypatch.setattr(ray._private.auto_init_hook, "enable_auto_connect", False)
            cluster = Cluster()
            try:
                cluster.add_node(num_cpus=0, include_dashboard=False, dashboard_agent_listen_port=0)
                ray.init(cluster.address)
                yield cluster
            finally:
                (tmp_path / "open").touch()
                ray.shutdown()
                cluster.shutdown()


class Grid:
    """Two encrypted cells, run in the background, whose servers wait in round 3 to be released."""

    def __init__(self, folder, clients):
        self._folder, self._future = folder, Future()
        self._cell = {"rounds": 4, "clients": {"count": clients}, "encryption": "she"}
        (folder / "gate.py").write_text(GATE)
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self):
        config = SMALL | self._cell | {"defense": f"{self._folder}/gate.py:Gate"}
        config["resources"] = {"gpus_per_actor": 0.25}
        config |= {"tracking": {"save_model": False}, "grid": {"seed": [0, 1]}}
        try:
            self._future.set_result(flray.run(config))
        except BaseException as error:
            self._future.set_exception(error)

    def until(self, condition):
        while not (value := condition()):
            assert not self._future.done(), self._future.result()
            time.sleep(0.2)
        return value

    def waiting_servers(self, count):
        self.until(lambda: len(list(self._folder.glob("*.server"))) >= count)
        return {path.stem for path in self._folder.glob("*.server")}

    def finish(self):
        """The runs' tags, once their models are found equal to those of undisturbed runs."""
        (self._folder / "open").touch()
        results = self._future.result()
        assert [(result.status, result.reason) for result in results] == [("finished", None)] * 2
        expected = [simulate(seed=seed, **self._cell).sha for seed in (0, 1)]
        assert [result.model_sha256 for result in results] == expected
        with quiet_mlflow():
            store = open_store(flray_home())
        for result in results:
            assert list(store.series(result.run_id, "accuracy")) == [1, 2, 3, 4]
        return [store.client.get_run(result.run_id).data.tags for result in results]


def homes_of(kind):
    import ray

    actors = ray._private.state.actors().values()
    alive = [each for each in actors if each["ActorClassName"] == kind and each["State"] == "ALIVE"]
    return [each["Address"]["NodeID"] for each in alive]


def requested():
    """What the autoscaler would read, as a count for each resource."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_resource_state

    state = get_cluster_resource_state(ray._private.worker.global_worker.gcs_client)
    return {
        name: each.count
        for constraint in state.cluster_resource_constraints
        for each in constraint.resource_requests
        for name in each.request.resources_bundle
    }


def shipped_cluster():
    return (Path(__file__).parents[2] / "cluster.yaml").read_text()


@pytest.mark.slow
def test_clients_share_a_gpu_encryption_has_its_node_and_servers_spread(cluster, tmp_path, capsys):
    import ray

    head = cluster.head_node.node_id
    gpu, cpu = cluster.add_node(**GPU_NODE).node_id, cluster.add_node(**CPU_NODE).node_id
    (Path.home() / "ray_bootstrap_config.yaml").write_text(shipped_cluster())
    assert nodes_of.possible_nodes() == []  # this Ray is not the one that the file started
    grid = Grid(tmp_path, clients=2)

    assert grid.waiting_servers(2) == {head, gpu}
    assert homes_of("ClientActor") == [gpu] * 4
    assert ray.cluster_resources()["GPU"] == 1
    grid.until(lambda: not ray.available_resources().get("GPU"))
    assert homes_of("CryptoActor") == [cpu] * 2

    tags = grid.finish()
    assert [each["flray.server_node"] for each in tags] == [head, gpu]
    assert {(each["flray.crypto_nodes"], each["flray.actors"]) for each in tags} == {(cpu, "2")}
    on_cpu = {each["flray.devices"] for each in tags} == {"cpu"}
    assert capsys.readouterr().err.count("but train on the CPU") == on_cpu


@pytest.mark.slow
def test_the_requests_of_jobs_add_up_to_what_can_exist_and_end_with_them(may_grow_to, cluster):
    may_grow_to(nodes_of.launchable_nodes(yaml.safe_load(shipped_cluster())))
    memory = {"actor_memory": GB, "gpu_memory": 2 * GB, "round_memory": GB}
    demand = Demand(cells=2, clients=10, per_round=10, encrypted=True, **memory)
    scaler = Scaler(Resources(), demand)
    assert [(runner.actors, runner.size.gpus) for runner in scaler.runners(2)] == [(1, 0.125)]
    assert requested() == {"GPU": 3, "crypto": 20}
    scaler.runners(1)
    assert requested() == {"GPU": 2, "crypto": 10}
    scaler.release()
    assert requested() == {}

    holds = "import ray, time; ray.init('{}'); from flray.actors.node_requests import NodeRequest\n"
    holds += "NodeRequest().ask([{{'GPU': 1}}] * 3, {{'GPU': 4}}); print(flush=True)\n"
    holds += "time.sleep(600)"
    command = [sys.executable, "-c", holds.format(cluster.address)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as other_job:
        other_job.stdout.readline()
        scaler = Scaler(Resources(), demand)
        scaler.runners(1)
        assert requested() == {"GPU": 4, "crypto": 10}
        other_job.kill()
    wait_for(lambda: requested() == {"GPU": 2, "crypto": 10}, seconds=40)
    scaler.release()
    wait_for(lambda: not homes_of("Keeper"), seconds=40)
    assert requested() == {}


@pytest.mark.slow
def test_a_grid_takes_on_nodes_and_survives_losing_a_servers_node(
    may_grow_to, cluster, tmp_path, capsys
):
    gpu_node = Node(cpus=4, gpus=1, memory=8 * GB)
    may_grow_to([gpu_node, gpu_node, Node(cpus=1, memory=2 * GB, for_crypto=True)])
    head, grid = cluster.head_node.node_id, Grid(tmp_path, clients=4)
    assert grid.until(requested) == {"GPU": 2, "crypto": 1}

    cpu, first = cluster.add_node(**CPU_NODE), cluster.add_node(**GPU_NODE)
    assert grid.waiting_servers(1) == {head}
    second = cluster.add_node(**GPU_NODE)
    assert grid.waiting_servers(2) == {head, first.node_id}
    assert second.node_id in homes_of("ClientActor")
    assert first.node_id in homes_of("ClientActor")

    lost = first.node_id
    cluster.remove_node(first, allow_graceful=False)
    tags = grid.finish()
    assert lost not in {each["flray.server_node"] for each in tags}
    assert all(cpu.node_id in each["flray.crypto_nodes"] for each in tags)
    assert "seed=1: resuming after round" in capsys.readouterr().err
    assert requested() == {}
