"""The other federations with every other key at its default, and their meeting with the rest."""

from math import inf, nan

import networkx
import pytest

from flray.cell.cohort import attackers_of
from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.grid.warnings import warnings_for
from flray.tasks.scores import CLASSIFICATION
from flray.tracking.summary import summarize
from flray.tuning.trials import FIRST_SEED, trial_seeds
from tests.local import simulation_of

BUFFERED = {"name": "buffered", "size": 10, "concurrency": 20}
TRIANGLE = {"name": "gossip", "graph": {"edges": [[0, 1], [1, 2], [2, 0]]}}
TIME = {"simulated_seconds", "staleness"}


@pytest.mark.parametrize(
    ("values", "clients", "gained"),
    [
        ({"algorithm": {"name": "ditto", "mu": 0.1}}, 10, set()),
        ({"algorithm": {"name": "fedper", "layers": 1}}, 10, set()),
        ({"algorithm": "fedbn"}, 10, set()),
        ({"protocol": BUFFERED}, 20, TIME),
        ({"protocol": {"name": "gossip", "graph": "ring"}}, 10, {"consensus_error"}),
        ({"protocol": {"name": "gossip", "graph": "complete"}}, 10, {"consensus_error"}),
        ({"protocol": TRIANGLE}, 3, {"consensus_error"}),
        ({"clients": {"speed": {"name": "lognormal", "sigma": 1}}}, 10, TIME),
        ({"protocol": "rounds", "selection": "uniform", "compression": "sign"}, 10, set()),
        ({"compression": {"name": "topk", "share": 0.01}}, 10, set()),
        ({"compression": {"name": "quantize", "bits": 8}}, 10, set()),
    ],
)
def test_one_key_is_enough(values, clients, gained):
    (cell,) = prepare(load_job({"rounds": 2} | values)).cells
    assert cell.config.clients.count == clients
    records = [each.record for each in simulation_of(Setup.of(cell.config, cell.dataset)).run()]
    scores = summarize(records, CLASSIFICATION).scores
    assert {"accuracy", "client_accuracy/worst", "client_accuracy/mean"} <= scores.keys()
    assert scores.keys() & {*TIME, "consensus_error"} == gained


def test_all_cells_of_a_grid_get_the_count_that_one_protocol_needs():
    job = load_job({"attack": "ipm", "grid": {"protocol": ["rounds", BUFFERED]}})
    sections = [each.config.clients for each in job.variants]
    assert [(each.count, each.attacker_count) for each in sections] == [(20, 4), (20, 4)]


def test_a_count_that_is_given_is_never_raised():
    with pytest.raises(InputError, match="is 20, but there are 10 clients"):
        load_job({"protocol": BUFFERED, "clients": {"count": 10}})


def test_tuning_meets_its_attack_on_a_graph_that_most_seeds_cut_apart():
    def is_joined(config, seed):
        ring = networkx.cycle_graph(10)
        ring.remove_nodes_from(attackers_of(config.clients, seed).tolist())
        return networkx.is_connected(ring)

    values = {"protocol": "gossip", "attack": "ipm", "tuning": {"seeds": 4}}
    job = load_job(values | {"grid": {"seed": list(range(20))}})
    config, seeds = job.variants[0].config, trial_seeds(job)
    assert len(seeds) == 4 and all(is_joined(config, seed) for seed in seeds)
    first = list(range(FIRST_SEED, FIRST_SEED + 4))
    assert seeds != first == trial_seeds(load_job(values | {"protocol": "rounds"}))


def test_a_mean_over_seeds_does_not_leave_out_nodes_that_have_diverged():
    assert CLASSIFICATION.for_mean("consensus_error", nan) == inf


@pytest.mark.parametrize(("asked", "is_idle"), [(10, True), (5, False)])
def test_a_selection_with_nothing_to_choose_is_named(asked, is_idle):
    job = load_job({"selection": "reputation", "clients": {"per_round": asked}})
    assert ("changes nothing" in "".join(warnings_for(job.variants[0].config, job))) == is_idle
