"""A gossiping grid with real actors and a real store."""

import base64

import pytest

import flray
from flray.tracking.history import newest_grid
from flray.tracking.stored_graphs import GRAPH
from tests.end_to_end.support import store_of
from tests.local import SMALL, simulate

CHORDS = """
import flray

class Chords(flray.Graph):
    def pairs(self, nodes):
        return [(a, (a + step) % nodes) for a in range(nodes) for step in (1, 3)]
"""


@pytest.mark.slow
def test_a_grid_on_two_actors_has_the_bits_of_one_process_and_its_pictures(tmp_path):
    (tmp_path / "chords.py").write_text(CHORDS)
    protocol = {"name": "gossip", "graph": f"{tmp_path}/chords.py:Chords"}
    cell = {"protocol": protocol, "clients": {"count": 8, "attackers": [3]}}
    attacks = ["none", {"name": "rop", "start": 3}]  # they share two rounds
    grid = {"attack": attacks, "defense": ["ios", "ppbrfl"]}
    resources = {"actors": 2, "parallel_cells": 1}
    results = flray.run(SMALL | cell | {"name": "nodes", "grid": grid, "resources": resources})
    assert [each.status for each in results] == ["finished", "not_applicable"] * 2
    store = store_of()
    page = store.read(newest_grid(store, "nodes").run_id, "report/report.html")
    for result, attack in zip(results[::2], attacks, strict=True):
        alone = simulate(**cell, attack=attack, defense="ios")
        assert result.model_sha256 == alone.sha
        assert result.metrics["consensus_error"] == alone.last("consensus_error") > 0
        assert base64.b64encode(store.read(result.run_id, GRAPH)) in page
