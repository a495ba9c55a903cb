"""Runs one cell after another, and keeps its actors between them: in the driver, or in an actor."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from flray import plugins
from flray.actors import telemetry
from flray.actors.client_actor import ClientActor, prepare_worker
from flray.actors.crypto_actor import CryptoActor
from flray.actors.pool import ActorPool, translated_errors
from flray.config.schema import Config
from flray.data.dataset import Dataset
from flray.grid.plan import ActorSize, Staffing
from flray.simulation.failures import blame
from flray.simulation.loop import Progress, Simulation
from flray.simulation.setup import Setup, shards_of

TOKEN_MEMORY = 1024
"""Ray puts an actor that reserves nothing on a random node, despite a soft affinity."""
NO_CUDA = "no_cuda"
"""Marks a record whose actors reserved a GPU and found none, for the driver to say so once."""


def near(node: str) -> dict[str, Any]:
    """The options of an actor that takes no CPU, on this node while it lives."""
    strategy = NodeAffinitySchedulingStrategy(node, soft=True)
    return {"num_cpus": 0, "memory": TOKEN_MEMORY, "scheduling_strategy": strategy}


class CellRunner:
    def __init__(
        self, number: int, staffing: Staffing, sources: Sequence[plugins.Source], wait: float
    ) -> None:
        self._sources, self._stop = sources, threading.Event()
        self._clients = ActorPool(self._spawn_client, stop=self._stop, wait=wait)
        queue = telemetry.crypto_queue(number).set
        self._crypto = ActorPool(_spawn_crypto, stop=self._stop, wait=wait, depth=2, on_queue=queue)
        self.staff(staffing)
        self._clients.hire()

    def staff(self, staffing: Staffing) -> None:
        """Takes effect from the next round."""
        self._on_gpus = bool(staffing.size.gpus)
        self._clients.posts = [staffing.size] * staffing.actors
        self._crypto.posts = staffing.crypto_nodes

    def run(self, config: Config, data: list[Any], checkpoint: bytes | None) -> Iterator[Progress]:
        """`data` holds the data set's reference, in a list so that Ray leaves it a reference."""
        dataset: Dataset = self._clients.fetch(data[0])
        with blame("the set-up"):
            setup = Setup(config, dataset, shards_of(config, dataset))
        if config.cipher:
            self._crypto.load()
        self._clients.load(config, data[0], ray.put(setup.shards))
        device = torch.device("cuda" if self._on_gpus and torch.cuda.is_available() else "cpu")
        with blame("the set-up"):
            simulation = Simulation(setup, self._clients, self._crypto, device)
        here = ray.get_runtime_context().get_node_id()
        for progress in simulation.run(checkpoint):
            if self._on_gpus and "cpu" in self._clients.devices:
                progress.record[NO_CUDA] = True
            if final := progress.record.get("final"):
                final["placement"] = {
                    "devices": ", ".join(sorted(self._clients.devices)),
                    "actors": str(self._clients.available()),
                    "server_node": here,
                    "crypto_nodes": ", ".join(sorted(self._crypto.devices))
                    if config.cipher
                    else "",
                }
            yield progress

    def interrupt(self) -> None:
        self._stop.set()

    def close(self) -> None:
        self._clients.close()
        self._crypto.close()

    def _spawn_client(self, size: ActorSize) -> Any:
        # Ray packs fractions onto one GPU after another; actors that reserve nothing are spread.
        strategy = "DEFAULT" if size.cpus or size.gpus else "SPREAD"
        options = {"num_cpus": size.cpus, "num_gpus": size.gpus, "scheduling_strategy": strategy}
        return _RemoteClient.options(**options, memory=TOKEN_MEMORY).remote(self._sources)


def _spawn_crypto(node: str) -> Any:
    # It reserves no CPU: it works while the clients wait, and so can never be starved by them.
    return _RemoteCrypto.options(**near(node)).remote()


class CellRunnerActor(CellRunner):
    """It owns its workers, so they end with it."""

    def __init__(
        self, number: int, staffing: Staffing, sources: Sequence[plugins.Source], wait: float
    ) -> None:
        prepare_worker(sources)
        super().__init__(number, staffing, sources, wait)


class RemoteCellRunner:
    """A CellRunnerActor, with the methods of a CellRunner."""

    def __init__(
        self, number: int, staffing: Staffing, sources: Sequence[plugins.Source], wait: float
    ) -> None:
        self._staffing = staffing
        self._actor = _RemoteRunner.options(max_concurrency=2, **near(staffing.server_node)).remote(
            number, staffing, sources, wait
        )

    def staff(self, staffing: Staffing) -> None:
        if staffing != self._staffing:
            self._staffing = staffing
            self._actor.staff.remote(staffing)

    def run(self, config: Config, data: list[Any], checkpoint: bytes | None) -> Iterator[Progress]:
        with translated_errors():
            for progress in self._actor.run.remote(config, data, checkpoint):
                yield ray.get(progress)

    def close(self) -> None:
        ray.kill(self._actor)

    interrupt = close


_RemoteClient: Any = ray.remote(ClientActor)
_RemoteCrypto: Any = ray.remote(CryptoActor)
_RemoteRunner: Any = ray.remote(CellRunnerActor)
