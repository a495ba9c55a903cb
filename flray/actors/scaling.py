"""Fits the number of actors to the cluster as nodes join and leave."""

import logging
from dataclasses import replace

from flray.actors import cluster
from flray.config.sections import Resources
from flray.grid import plan
from flray.grid.demand import Demand, Node
from flray.grid.plan import Allocation
from flray.grid.shard_plan import with_shards

log = logging.getLogger(__name__)


def local_plan(wanted: Resources, demand: Demand) -> str:
    """The plan for this machine in words, or an InputError. It starts nothing."""
    nodes = [cluster.this_machine()]
    demand = with_shards(wanted, demand, nodes)
    size = plan.actor_size(wanted, demand, nodes)
    return plan.describe(plan.allocate(wanted, demand, size, nodes), demand, nodes)


class Scaler:
    def __init__(self, wanted: Resources, demand: Demand, is_connected: bool = True) -> None:
        """Raises an InputError if the cluster cannot run the grid even at its largest.

        Until `connect` it plans for this machine, with no Ray.
        """
        from flray.actors.node_requests import NodeRequest  # `check` needs no Ray

        self._wanted, self._grids_demand, self._here = wanted, demand, cluster.this_machine()
        self._ids: list[str] = []
        self._sizes: list[tuple[float, float]] = []
        self._possible: list[Node] = []
        self._request, self._is_connected = NodeRequest(), False
        if is_connected:
            self.connect()
        else:
            self._fit_to([self._here])

    def connect(self) -> None:
        self._is_connected = True
        self._possible = [
            replace(node, memory=self._here.memory) if node.has_driver else node
            for node in cluster.possible_nodes()
        ]
        self._fit_to(self._possible or self._live())

    def runners(self, cells_left: int, running: int = 0) -> list[Allocation]:
        demand = replace(self._demand, cells=cells_left)
        # In the order of joining, so that a new node gets the new runner and the rest stay put.
        places = {id: place for place, id in enumerate(self._ids)}
        nodes = sorted(self._live(), key=lambda node: (places.get(node.id, len(places)), node.id))
        runners = plan.allocate(self._wanted, demand, self._size, nodes, running)
        self._ids = [node.id for node in nodes]
        if (sizes := [(node.cpus, node.gpus) for node in nodes]) != self._sizes:
            self._sizes = sizes
            log.info(plan.describe(runners, demand, nodes))
        if self._possible:
            ideal = plan.allocate(self._wanted, demand, self._size, self._possible)
            each = ideal[0].actors
            if self._wanted.actors == "auto":  # no node is worth starting for idle clients
                each = min(each, demand.per_round)
            actors = len(ideal) * each
            bundles = cluster.bundles_for(actors, len(ideal), demand, self._size, self._possible)
            self._request.ask(bundles, cluster.most_of(self._possible))
        return runners

    def release(self) -> None:
        self._request.release()

    def _live(self) -> list[Node]:
        return cluster.live_nodes(self._here) if self._is_connected else [self._here]

    def _fit_to(self, nodes: list[Node]) -> None:
        self._demand = with_shards(self._wanted, self._grids_demand, nodes)
        self._size = plan.actor_size(self._wanted, self._demand, nodes)
