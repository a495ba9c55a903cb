"""Fits the number of actors to the cluster as nodes join and leave."""

import logging
from dataclasses import replace

from flray.actors import cluster
from flray.config.schema import Resources
from flray.grid import plan
from flray.grid.plan import Demand, Staffing

log = logging.getLogger(__name__)


def local_plan(wanted: Resources, demand: Demand) -> str:
    """The plan for this machine in words, or an InputError. It starts nothing."""
    nodes = [cluster.this_machine()]
    size = plan.actor_size(wanted, demand, nodes)
    return plan.describe(plan.staff(wanted, demand, size, nodes), demand, nodes)


class Scaler:
    def __init__(self, wanted: Resources, demand: Demand) -> None:
        """Raises an InputError if the cluster cannot run the grid even at its largest."""
        self._wanted, self._demand = wanted, demand
        self._possible = cluster.possible_nodes()
        self._size = plan.actor_size(wanted, demand, self._possible or cluster.live_nodes())
        self._ids: list[str] = []
        self._requested: list[dict[str, int]] = []

    def runners(self, cells_left: int, running: int = 0) -> list[Staffing]:
        demand, live = replace(self._demand, cells=cells_left), cluster.live_nodes()
        # In the order of joining, so that a new node gets the new runner and the rest stay put.
        places = {id: place for place, id in enumerate(self._ids)}
        nodes = sorted(live, key=lambda node: (places.get(node.id, len(places)), node.id))
        runners = plan.staff(self._wanted, demand, self._size, nodes, running)
        if (ids := [node.id for node in nodes]) != self._ids:
            self._ids = ids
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
