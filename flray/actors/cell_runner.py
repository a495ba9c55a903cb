"""Runs one cell after another, and keeps its actors between them: in the driver, or in an actor."""

import threading
import time
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from flray import plugins
from flray.actors import telemetry
from flray.actors.client_actor import ClientActor, keep_freed_memory, prepare_worker
from flray.actors.crypto_actor import CryptoActor, ShareServerActor
from flray.actors.forked_worker import ForkedWorker
from flray.actors.pool import (
    POLL_SECONDS,
    ActorPool,
    SharedValue,
    no_worker_within,
    translated_errors,
)
from flray.actors.shard_actor import ShardActor
from flray.arithmetic import blocks
from flray.arithmetic.processor import processor
from flray.cell.failures import blame
from flray.cell.setup import Setup
from flray.clients.numerics import GPU_NUMERICS
from flray.config.schema import Config
from flray.data.dataset import Dataset
from flray.errors import DeviceFault
from flray.grid.plan import ActorSize, Allocation
from flray.models.network import CPU
from flray.simulation.loop import Progress, Simulation
from flray.simulation.worker import ClientWorker
from flray.state.base import State
from flray.tracking import model_files
from flray.workers import Pools

TOKEN_MEMORY = 1024
"""Ray puts an actor that reserves nothing on a random node, despite a soft affinity."""
REPORT_SECONDS = 0.25  # a message through Ray takes as long as a tenth of a short round
NO_CUDA = "no_cuda"
"""Marks a record whose actors reserved a GPU and found none, for the driver to say so once."""


def near(node: str) -> dict[str, Any]:
    """The options of an actor that takes no CPU, on this node while it lives."""
    strategy = NodeAffinitySchedulingStrategy(node, soft=True)
    return {"num_cpus": 0, "memory": TOKEN_MEMORY, "scheduling_strategy": strategy}


class CellRunner:
    def __init__(
        self,
        number: int,
        allocation: Allocation,
        sources: Sequence[plugins.Source],
        wait: float,
        forked: ForkedWorker | None = None,
    ) -> None:
        """If it trains clients itself, it does so in `forked`, or else in this process."""
        self._sources, self._stop, self._trains = sources, threading.Event(), allocation.trains
        self._worker = ClientWorker(CPU, between=lambda: self._clients.check_stop())
        own: object = None
        if self._trains:
            keep_freed_memory()
            own = forked or self._worker
        self._clients = ActorPool(self._spawn_client, stop=self._stop, wait=wait, own=own)
        queue = cache(partial(telemetry.crypto_queue, number))
        self._crypto = ActorPool(
            _spawn_crypto, stop=self._stop, wait=wait, depth=2, on_queue=lambda n: queue().set(n)
        )
        self._shards = ActorPool(_spawn_shard, stop=self._stop, wait=wait, needs_all=True)
        self._shards.specs = allocation.shards
        self._servers = ActorPool(_spawn_server, stop=self._stop, wait=wait, needs_all=True)
        self.ray_is_up = threading.Event()
        """While it is cleared, the runner ends one round and then waits for Ray and its actors."""
        self.ray_is_up.set()
        self.is_waiting = False
        self.allocate(allocation)
        self._clients.resize()
        self._shards.resize()

    def allocate(self, allocation: Allocation) -> None:
        """Takes effect from the next round."""
        self._on_gpus, self._threads = bool(allocation.size.gpus), allocation.threads
        self._clients.specs = [allocation.size] * (allocation.actors - self._trains)
        self._worker.threads = 1 if self._clients.specs else allocation.threads
        self._crypto.specs = nodes = allocation.crypto_nodes
        # They hold a round's shares, so they stay where they are when the pool moves.
        self._servers.specs = self._servers.specs or (*nodes[:1], *nodes[-1:])

    def is_ready(self) -> bool:
        return True

    def run(
        self, config: Config, data: SharedValue, checkpoint: bytes | None, until: int
    ) -> Iterator[Progress]:
        with torch.random.fork_rng(devices=[]):  # the driver's generator is the caller's too
            try:
                yield from self._run(config, data, checkpoint, until)
            except DeviceFault:
                self._clients.close()  # any may have met it too; the next cell starts new ones
                raise

    def export(self, config: Config, data: SharedValue, state: State) -> dict[str, bytes]:
        """Between cells, since tracing a model patches torch for its whole process."""
        with blame("saving the model"):
            return model_files.export_all(config, data.value, state)

    def _run(
        self, config: Config, data: SharedValue, checkpoint: bytes | None, until: int
    ) -> Iterator[Progress]:
        expects_actors = not self.ray_is_up.is_set()
        with blame("the set-up"):
            setup = Setup.of(config, data.value)
        shards = self._shards if self._shards.specs else None
        pools = Pools(self._clients, self._crypto, self._servers, shards)
        for name in config.transport(has_shards=bool(shards)).pools:
            getattr(pools, name).load()
        self._clients.load(config, data, SharedValue(setup.split))
        with blame("the set-up"):
            simulation = Simulation(setup, pools)
        blocks.threads.set(self._threads)
        for progress in simulation.run(checkpoint, until):
            if self._on_gpus and "cpu" in self._clients.devices:
                progress.record[NO_CUDA] = True
            if final := progress.record.get("final"):
                final["placement"] = self._placement(config)
            yield progress
            blocks.threads.set(self._threads)
            if (expects_actors or not self.ray_is_up.is_set()) and not final:
                with simulation.federation.watch.paused():
                    self._await_actors()
                expects_actors = False

    def _placement(self, config: Config) -> dict[str, str]:
        is_up, devices = self.ray_is_up.is_set() and ray.is_initialized(), self._clients.devices
        is_here = devices <= {"cpu"} and not (is_up and len(ray.nodes()) > 1)
        return {
            "processor": processor() if is_here else "",
            "devices": ", ".join(sorted(devices)),
            "numerics": GPU_NUMERICS if devices - {"cpu"} else "",
            "actors": str(self._clients.available()),
            "server_node": ray.get_runtime_context().get_node_id() if is_up else "",
            "crypto_nodes": ", ".join(sorted(self._crypto.devices)) if config.is_encrypted else "",
            "shard_nodes": ", ".join(sorted(self._shards.devices)) if config.can_shard else "",
        }

    def _await_actors(self) -> None:
        """Rounds beside starting processes would be slow, and would delay those."""
        self.is_waiting = True
        while not self.ray_is_up.wait(POLL_SECONDS):
            self._clients.check_stop()
        self.is_waiting = False
        self._clients.gather(everyone=True)

    def interrupt(self) -> None:
        self._stop.set()

    def close(self) -> None:
        self._clients.close()
        self._crypto.close()
        self._shards.close()
        self._servers.close()

    def _spawn_client(self, size: ActorSize) -> Any:
        # Ray packs fractions onto one GPU after another; actors that reserve nothing are spread.
        strategy = "DEFAULT" if size.cpus or size.gpus else "SPREAD"
        options = {"num_cpus": size.cpus, "num_gpus": size.gpus, "scheduling_strategy": strategy}
        return _RemoteClient.options(**options, memory=TOKEN_MEMORY).remote(self._sources)


def _spawn_crypto(node: str) -> Any:
    # It reserves no CPU: it works while the clients wait, and so can never be starved by them.
    return _RemoteCrypto.options(**near(node)).remote()


def _spawn_server(node: str) -> Any:
    return _RemoteServer.options(**near(node)).remote()


def _spawn_shard(memory: float) -> Any:
    # It reserves no CPU either. Its memory finds it a node with room, or has one started.
    return _RemoteShard.options(
        num_cpus=0, memory=int(memory), scheduling_strategy="SPREAD"
    ).remote()


class CellRunnerActor:
    """It owns its workers, so they end with it."""

    def __init__(
        self, number: int, allocation: Allocation, sources: Sequence[plugins.Source], wait: float
    ) -> None:
        prepare_worker(sources)
        self._runner = CellRunner(number, allocation, sources, wait)

    def allocate(self, allocation: Allocation) -> None:
        self._runner.allocate(allocation)

    def run(
        self, config: Config, data: list[Any], checkpoint: bytes | None, until: int
    ) -> Iterator[list[Progress]]:
        """`data` holds the data set's reference, in a list so that Ray leaves it a reference."""
        with translated_errors():
            shared = SharedValue(ray.get(data[0]), data[0])
        yield from in_batches(self._runner.run(config, shared, checkpoint, until))

    def export(self, config: Config, dataset: Dataset, state: State) -> dict[str, bytes]:
        return self._runner.export(config, SharedValue(dataset), state)


def in_batches(rounds: Iterator[Progress]) -> Iterator[list[Progress]]:
    """A checkpoint never waits, and the last round has one."""
    batch, due = [], 0.0
    for progress in rounds:
        batch.append(progress)
        if progress.checkpoint is not None or time.monotonic() >= due:
            yield batch
            batch, due = [], time.monotonic() + REPORT_SECONDS


class RemoteCellRunner:
    """A CellRunnerActor, with the methods of a CellRunner."""

    def __init__(
        self, number: int, allocation: Allocation, sources: Sequence[plugins.Source], wait: float
    ) -> None:
        self._allocation, self._wait, self.sources = allocation, wait, sources
        place = near(allocation.server_node)
        if allocation.trains and allocation.size.cpus:  # on whichever node has one free
            place = {"num_cpus": allocation.size.cpus, "memory": TOKEN_MEMORY}
        self._actor = _RemoteRunner.options(max_concurrency=2, **place).remote(
            number, allocation, sources, wait
        )
        self._started = self._actor.allocate.remote(allocation)

    def is_ready(self, patience: float = 0) -> bool:
        return bool(ray.wait([self._started], timeout=patience)[0])

    def allocate(self, allocation: Allocation) -> None:
        if allocation != self._allocation:
            self._allocation = allocation
            self._actor.allocate.remote(allocation)

    def run(
        self, config: Config, data: SharedValue, checkpoint: bytes | None, until: int
    ) -> Iterator[Progress]:
        if not self.is_ready(self._wait):
            raise no_worker_within(self._wait)
        with translated_errors():
            for batch in self._actor.run.remote(config, [data.reference], checkpoint, until):
                yield from ray.get(batch)

    def export(self, config: Config, data: SharedValue, state: State) -> dict[str, bytes]:
        with translated_errors():
            return ray.get(self._actor.export.remote(config, data.reference, state))

    def close(self) -> None:
        ray.kill(self._actor)

    interrupt = close


_RemoteClient: Any = ray.remote(ClientActor)
_RemoteCrypto: Any = ray.remote(CryptoActor)
_RemoteServer: Any = ray.remote(ShareServerActor)
_RemoteShard: Any = ray.remote(ShardActor)
_RemoteRunner: Any = ray.remote(CellRunnerActor)
