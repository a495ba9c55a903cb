"""Fits the number of actors to the cluster as nodes join and leave."""

import logging
from dataclasses import replace

from flray.actors import cluster
from flray.config.schema import Resources
from flray.grid import plan
from flray.grid.plan import Demand, Node, Staffing

log = logging.getLogger(__name__)


def local_plan(wanted: Resources, demand: Demand) -> str:
    """The plan for this machine in words, or an InputError. It starts nothing."""
    nodes = [cluster.this_machine()]
    size = plan.actor_size(wanted, demand, nodes)
    return plan.describe(plan.staff(wanted, demand, size, nodes), demand, nodes)


class Scaler:
    def __init__(self, wanted: Resources, demand: Demand, is_connected: bool = True) -> None:
        """Raises an InputError if the cluster cannot run the grid even at its largest.

        Until `connect` it plans for this machine, with no Ray.
        """
        self._wanted, self._demand = wanted, demand
        self._ids: list[str] = []
        self._sizes: list[tuple[float, float]] = []
        self._requested: list[dict[str, int]] = []
        self._possible: list[Node] = []
        if is_connected:
            self.connect()
        else:
            self._machine: list[Node] = [cluster.this_machine()]
            self._size = plan.actor_size(wanted, demand, self._machine)

    def connect(self) -> None:
        self._machine, self._possible = [], cluster.possible_nodes()
        nodes = self._possible or cluster.live_nodes()
        self._size = plan.actor_size(self._wanted, self._demand, nodes)

    def runners(self, cells_left: int, running: int = 0) -> list[Staffing]:
        demand, live = (
            replace(self._demand, cells=cells_left),
            self._machine or cluster.live_nodes(),
        )
        # In the order of joining, so that a new node gets the new runner and the rest stay put.
        places = {id: place for place, id in enumerate(self._ids)}
        nodes = sorted(live, key=lambda node: (places.get(node.id, len(places)), node.id))
        runners = plan.staff(self._wanted, demand, self._size, nodes, running)
        self._ids = [node.id for node in nodes]
        if (sizes := [(node.cpus, node.gpus) for node in nodes]) != self._sizes:
            self._sizes = sizes
            log.info(plan.describe(runners, demand, nodes))
        if self._possible:
            ideal = plan.staff(self._wanted, demand, self._size, self._possible)
            each = ideal[0].actors
            if self._wanted.actors == "auto":  # no node is worth starting for idle clients
                each = min(each, demand.per_round)
            self._request(
                cluster.bundles_for(
                    len(ideal) * each, len(ideal), demand, self._size, self._possible
                )
            )
        return runners

    def release(self) -> None:
        self._request([])

    def _request(self, bundles: list[dict[str, int]]) -> None:
        if bundles != self._requested:
            cluster.request(bundles)
            self._requested = bundles
