"""Asks the autoscaler for nodes, for no longer than the job that wants them lives.

Ray keeps one request for a whole cluster until somebody replaces it, so a killed driver would
leave its own standing. Each job therefore leases its part from one actor on the head, which adds
the parts up and drops those that are not renewed. The autoscaler ignores all of a request that it
cannot meet in full, so the sum is cut to what the cluster can have.
"""

import threading
import time
import uuid
from collections import Counter
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError

Bundles = list[dict[str, int]]

RENEW_SECONDS = 2
LEASE_SECONDS = 15
START_SECONDS = 60
ON_THE_HEAD = {"node:__internal_head__": 0.001}


class Keeper:
    """The actor that adds up all jobs' requests. It ends once no job has a lease."""

    def __init__(self) -> None:
        self._leases: dict[str, tuple[float, Bundles]] = {}
        self._asked: Bundles | None = None
        self._most: dict[str, int] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()

    def renew(self, job: str, bundles: Bundles, most: dict[str, int]) -> None:
        with self._lock:
            self._most |= most
            self._leases[job] = time.monotonic() + LEASE_SECONDS, bundles
            self._ask()

    def _watch(self) -> None:
        time.sleep(LEASE_SECONDS)
        while self._expire():
            time.sleep(1)
        ray.kill(ray.get_runtime_context().current_actor)

    def _expire(self) -> bool:
        """Drops the leases that have run out, and returns whether any is left."""
        with self._lock:
            now = time.monotonic()
            self._leases = {job: each for job, each in self._leases.items() if each[0] > now}
            self._ask()
            return bool(self._leases)

    def _ask(self) -> None:
        from ray.autoscaler.sdk import request_resources

        parts = (bundle for _, bundles in self._leases.values() for bundle in bundles)
        total = sum(map(Counter, parts), Counter[str]()) & Counter(self._most)
        wanted = [{name: 1} for name in sorted(total.elements())]
        if wanted != self._asked:
            request_resources(bundles=wanted)
            self._asked = wanted


class NodeRequest:
    """One job's request for nodes, which a thread keeps renewing."""

    def __init__(self) -> None:
        self._job, self._bundles = uuid.uuid4().hex, Bundles()
        self._most: dict[str, int] = {}
        self._released, self._lock = threading.Event(), threading.Lock()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def ask(self, bundles: Bundles, most: dict[str, int]) -> None:
        """Replaces the job's request. `most` limits that of all jobs together."""
        if bundles != self._bundles:
            self._bundles, self._most = bundles, most
            self._renew()
            if not self._renewer.ident:
                self._renewer.start()

    def release(self) -> None:
        self._released.set()
        self.ask([], {})

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            self._renew()

    def _renew(self) -> None:
        # If the keeper has just ended, the next renewal starts another.
        with self._lock, suppress(RayError):
            if ray.is_initialized():
                keeper = _RemoteKeeper.options(
                    name="node-requests", namespace="flray", lifetime="detached", get_if_exists=True
                ).remote()
                renewal = keeper.renew.remote(self._job, self._bundles, self._most)
                ray.get(renewal, timeout=START_SECONDS)


_RemoteKeeper: Any = ray.remote(num_cpus=0, resources=ON_THE_HEAD, max_restarts=-1)(Keeper)
