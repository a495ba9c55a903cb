"""Plans worked by hand."""

from dataclasses import replace

import pytest

from flray.actors.cluster import bundles_for, launchable_nodes
from flray.config.job import load_job
from flray.config.sections import Resources
from flray.errors import InputError
from flray.grid import plan
from flray.grid.cells import prepare
from flray.grid.demand import GB, Demand, Node, Work
from flray.grid.pace import Pace
from flray.grid.plan import ActorSize
from tests.local import EXAMPLES, PLUGINS, SMALL

DEMAND = Demand(
    cells=1,
    clients=4,
    per_round=4,
    encrypted=False,
    actor_memory=0.5 * GB,
    gpu_memory=2 * GB,
    round_memory=0.1 * GB,
)
LAPTOP = Node(id="laptop", cpus=8, memory=16 * GB, has_driver=True)
HEAD = Node(id="head", cpus=0, memory=16 * GB, has_driver=True)
GPU_A, GPU_B, GPU_C = (Node(id=name, cpus=4, gpus=1, memory=16 * GB) for name in "abc")
CRYPTO = Node(id="crypto", cpus=6, memory=16 * GB, for_crypto=True)


def runners(nodes, wanted=(), *, grows_to=None, running=0, **demand):
    wanted, demand = Resources(**dict(wanted)), replace(DEMAND, **demand)
    size = plan.actor_size(wanted, demand, grows_to or nodes)
    return plan.allocate(wanted, demand, size, nodes, running)


@pytest.mark.parametrize(
    ("wanted", "demand", "actors"),
    [
        ({}, {}, [4]),
        ({}, {"cells": 5}, [4, 4]),
        ({}, {"clients": 100, "per_round": 100}, [8]),
        ({}, {"clients": 100, "per_round": 3}, [3]),
        ({}, {"clients": 8, "per_round": 3}, [8]),
        ({}, {"clients": 100, "per_round": 100, "actor_memory": 5 * GB}, [3]),
        ({}, {"cells": 5, "round_memory": 5 * GB}, [4]),
        ({"actors": 2}, {"cells": 9}, [2, 2, 2, 2]),
        ({"actors": 50}, {"cells": 9}, [4, 4]),
        ({"parallel_cells": 4}, {"cells": 9}, [2, 2, 2, 2]),
        ({"actors": 30}, {"clients": 30, "per_round": 10}, [30]),
    ],
)
def test_eight_cpus_are_shared_out(wanted, demand, actors):
    assert [runner.actors for runner in runners([LAPTOP], wanted, **demand)] == actors


@pytest.mark.parametrize(
    ("node", "wanted", "demand", "size"),
    [
        (LAPTOP, {}, {}, (1, 0)),
        (LAPTOP, {"actors": 9}, {"clients": 9}, (0, 0)),
        (GPU_A, {}, {}, (0, 0.25)),
        (GPU_A, {}, {"gpu_memory": 5 * GB}, (0, 0.333)),
        (GPU_A, {}, {"gpu_memory": 20 * GB}, (0, 1)),
        (replace(GPU_A, cpus=64), {}, {"gpu_memory": 1 * GB}, (0, 0.125)),
        (GPU_A, {"actors": 5}, {"clients": 5}, (0, 0.2)),
        (GPU_A, {"actors": 8}, {"clients": 4}, (0, 0.25)),
        (GPU_A, {"gpus_per_actor": 0}, {}, (1, 0)),
    ],
)
def test_what_an_actor_reserves(node, wanted, demand, size):
    assert plan.actor_size(Resources(**wanted), replace(DEMAND, **demand), [node]) == size


@pytest.mark.parametrize(
    ("wanted", "cells", "useful", "workers"),
    [
        ({}, 1, 1, [1]),
        ({}, 1, 99, [4]),
        ({}, 3, 99, [2, 2, 2]),
        ({}, 30, 99, [1] * 8),
        ({"parallel_cells": 2}, 30, 3, [3, 3]),
    ],
)
def test_cells_come_before_actors_and_a_short_round_gets_none(wanted, cells, useful, workers):
    planned = runners([LAPTOP], wanted, cells=cells, work=Work(False, useful))
    assert [(each.actors, each.trains) for each in planned] == [(n, True) for n in workers]


def test_actors_that_are_asked_for_or_on_gpus_are_processes_of_their_own():
    work = Work(needs_actors=False)
    assert not runners([LAPTOP], {"actors": 1}, work=work)[0].trains
    assert not runners([GPU_A], work=work)[0].trains


@pytest.mark.parametrize(
    ("values", "needs_actors", "is_shared", "suits_driver"),
    [
        ({}, False, False, True),
        ({"training": {"steps": 2000}, "rounds": 1}, False, False, True),
        ({"training": {"steps": 2000}, "rounds": 1000}, False, True, True),
        ({"training": {"steps": 10**7}}, False, True, False),
        ({"attack": f"{PLUGINS}:Raises"}, False, True, True),
        ({"encryption": "she"}, True, False, True),
        ({"server": {"timeout": 5}}, True, False, True),
    ],
)
def test_the_work_is_read_from_the_config(values, needs_actors, is_shared, suits_driver):
    work = prepare(load_job(SMALL | values)).demand.work
    assert (work.needs_actors, work.useful_workers > 1) == (needs_actors, is_shared)
    assert work.suits_driver == suits_driver


@pytest.mark.parametrize(("line", "calls"), [("import os, ray", True), ("import array", False)])
def test_a_plugin_that_imports_ray_is_known_to_need_it(tmp_path, line, calls):
    (plugin := tmp_path / "mine.py").write_text(f"{line}\n{(EXAMPLES / 'my_step.py').read_text()}")
    job = load_job(SMALL | {"defense": {"name": "median", "steps": [f"{plugin}:Smooth"]}})
    assert prepare(job).demand.work.may_call_ray == calls


def test_the_time_left_is_worked_out_from_timed_rounds():
    pace = Pace([("a", 10), ("b", 20), ("c", 30), ("done", 99)])
    pace.end("done")
    pace.start("a", 10)
    for seconds in (50, 1, 2):
        pace.advance("a", seconds)
    assert pace.seconds_left(1) is None
    pace.advance("a", 3)
    assert [pace.seconds_left(runners) for runners in (1, 2, 50)] == [112, 56, 12]


def test_fractions_pack_device_by_device():
    (runner,) = runners([replace(GPU_A, gpus=2)], {"gpus_per_actor": 0.4}, clients=9, per_round=9)
    assert runner.actors == 4


def test_servers_leave_the_head_and_encryption_goes_to_its_own_node():
    planned = runners([HEAD, CRYPTO, GPU_A, GPU_B, GPU_C], cells=9, encrypted=True)
    assert [runner.server_node for runner in planned] == ["", "a", "b"]
    assert [runner.crypto_nodes for runner in planned] == [("crypto", "crypto")] * 3


def test_without_such_a_node_encryption_avoids_the_gpus():
    plain = replace(CRYPTO, id="plain", cpus=2, for_crypto=False)
    assert runners([HEAD, GPU_A, plain], encrypted=True)[0].crypto_nodes == ("plain", "plain")
    assert runners([HEAD, GPU_A, plain])[0].crypto_nodes == ()


def test_a_plan_grows_with_the_nodes_that_are_up():
    everything, wanted = [HEAD, GPU_A, GPU_B], {"actors": 4, "parallel_cells": 2}
    plans = [runners(everything[:up], wanted, grows_to=everything, cells=2) for up in (1, 2, 3)]
    assert [[runner.actors for runner in each] for each in plans] == [[1], [2, 2], [4, 4]]


def test_running_cells_share_what_is_left_of_a_cluster():
    assert [runner.actors for runner in runners([HEAD, GPU_A], cells=2)] == [4]
    assert [runner.actors for runner in runners([HEAD, GPU_A], cells=2, running=2)] == [2, 2]


@pytest.mark.parametrize(
    ("node", "wanted", "demand", "message"),
    [
        (LAPTOP, {"gpus_per_actor": 0.5}, {}, "gpus_per_actor: .* 8 CPUs, 0 GPUs and 16 GB"),
        (LAPTOP, {}, {"round_memory": 17 * GB}, "per_round: .* 17.0 GB .* has 16.0 GB"),
        (LAPTOP, {"actors": 33}, {"clients": 40}, "actors: wants 33 actors .* room for 32"),
        (GPU_A, {"actors": 3, "gpus_per_actor": 0.4}, {}, "actors: wants 3 .* room for 2"),
        (
            GPU_A,
            {"parallel_cells": 2, "gpus_per_actor": 1},
            {"cells": 2},
            "parallel_cells: wants 2 .* room for 1",
        ),
        (LAPTOP, {"crypto_workers": 107}, {"encrypted": True}, "crypto_workers: wants 107"),
        (HEAD, {}, {}, "room for 0"),
    ],
)
def test_what_can_never_fit_is_refused(node, wanted, demand, message):
    with pytest.raises(InputError, match=message):
        runners([node], wanted, **demand)


def test_the_plan_in_words():
    nodes, demand = [HEAD, GPU_A, CRYPTO], replace(DEMAND, encrypted=True)
    assert plan.describe(runners(nodes, encrypted=True), demand, nodes) == (
        "Plan: 1 cell, 1 at a time, each with 4 client actors (0.25 GPU each, one per client) and "
        "6 crypto workers. Cluster: 3 nodes with 10 CPUs, 1 GPU and 48 GB."
    )


def test_the_autoscaler_is_asked_for_whole_devices_and_no_more_than_can_exist():
    nodes, encrypted = [HEAD, GPU_A, GPU_B, CRYPTO], replace(DEMAND, encrypted=True)
    quarter, gpu, crypto = ActorSize(0, 0.25), {"GPU": 1}, {"crypto": 1}
    assert bundles_for(4, 1, encrypted, quarter, nodes) == [gpu] + [crypto] * 4
    assert bundles_for(5, 1, DEMAND, quarter, nodes) == [gpu] * 2
    assert bundles_for(99, 9, encrypted, quarter, nodes) == [gpu] * 2 + [crypto] * 6
    assert bundles_for(99, 1, DEMAND, ActorSize(1, 0), nodes) == [{"CPU": 1}] * 6


def test_node_types_share_the_clusters_limit():
    types = {
        "head": {"max_workers": 0, "resources": {"CPU": 1}},
        "gpu": {"max_workers": 9, "resources": {"CPU": 4, "GPU": 1}},
        "cpu": {"max_workers": 1, "resources": {"CPU": 8}},
    }
    config = {"max_workers": 3, "head_node_type": "head", "available_node_types": types}
    assert [node.cpus for node in launchable_nodes(config)] == [1, 4, 8, 4]
    assert launchable_nodes({}) == []
