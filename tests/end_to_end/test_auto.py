"""With no key of `resources`, the command starts only what the work needs."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.end_to_end.support import (
    LIGHT,
    SOME_ATTACK,
    Command,
    Gate,
    any_alive,
    store_of,
    wait_for,
)
from tests.local import EXAMPLES, PLUGINS, SMALL, simulate

AUTO = SMALL | {"tracking": {"save_model": False}}

pytestmark = pytest.mark.skipif(os.cpu_count() < 2, reason="one CPU leaves nothing to choose")


SETS_CONSTANTS = """
import sys
from flray.actors import scheduler
from flray.cli import main
from flray.grid import display, work
{}
sys.argv = sys.argv[3:]
main()
"""
NEVER_LONG, ALWAYS_LONG = (f"scheduler.WORTH_RAY_SECONDS = {limit}" for limit in (1e9, -1))
SEES_HOME = """
import os
import flray

class SeesHome(flray.Rule):
    def aggregate(self, updates, context):
        assert "flray-" not in os.environ["HOME"]
        return updates.mean(dim=0)
"""


def command_of(folder, job, constants=""):
    prefix = [sys.executable, "-c", SETS_CONSTANTS.format(constants)] if constants else ()
    return Command(folder, job, prefix=prefix, CUDA_VISIBLE_DEVICES="")


def run_and_watch(folder, job, constants=""):
    """The results, how many Rays were started, and the log."""
    command, rays = command_of(folder, job, constants), set()
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(command.results)
        while not results.done():
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(command.process.pid).children()
                rays |= {child.pid for child in children if child.name() == "raylet"}
            time.sleep(0.1)
    return results.result(), len(rays), command.log.read_text()


def test_neither_a_small_grid_nor_a_finished_one_starts_ray(tmp_path):
    job = SMALL | {"grid": {"seed": [0, 1]}}
    results, had_ray, _ = run_and_watch(tmp_path, job)
    assert [r["model_sha256"] for r in results] == [simulate(seed=s).sha for s in (0, 1)]
    assert not had_ray
    assert store_of(tmp_path / "home").client.list_artifacts(results[0]["run_id"], "model")
    again, had_ray, _ = run_and_watch(tmp_path, job | {"resources": LIGHT["resources"]})
    assert (again, had_ray) == (results, False)


@pytest.mark.slow
def test_an_actor_joins_the_driver_for_long_rounds(tmp_path):
    values = {"training": {"steps": 1000}, "defense": "median", "attack": "alie", "rounds": 4}
    values["clients"] = {"count": 6, "attackers": 1}
    (result,), had_ray, _ = run_and_watch(tmp_path, AUTO | values, "work.START = 0")
    tags = store_of(tmp_path / "home").client.get_run(result["run_id"]).data.tags
    assert (had_ray, int(tags["flray.actors"]) > 1) == (True, True)
    assert result["model_sha256"] == simulate(**values).sha


@pytest.mark.slow
def test_a_long_grid_takes_on_more_runners_and_says_how_long_it_will_take(tmp_path):
    values = {"rounds": 400, "algorithm": "dsgd", "evaluation": {"every": 400}}
    # So that the grid is long on a machine of any speed.
    limits = "scheduler.WORTH_RAY_SECONDS = display.LEAST_FORECAST_SECONDS = 0.1"
    job = SMALL | values | {"grid": {"seed": [*range(24)]}}
    results, had_ray, log = run_and_watch(tmp_path, job, limits)
    assert had_ray
    assert "The grid will take about" in log
    assert [r["model_sha256"] for r in results[-4:]] == [
        simulate(seed=seed, **values).sha for seed in range(20, 24)
    ]


def test_plugins_start_no_ray_and_an_error_in_one_fails_its_cell_alone(tmp_path):
    attacks = [f"{PLUGINS}:Raises", f"{EXAMPLES}/my_attack.py:Rewind"]
    values = {"clients": SOME_ATTACK, "algorithm": f"{EXAMPLES}/my_algorithm.py:TopK"}
    no_ray = f"{NEVER_LONG}; scheduler.Session.connect = None"
    command = command_of(tmp_path, AUTO | values | {"grid": {"attack": attacks}}, no_ray)
    failed, finished = command.results(status=1)
    assert "ZeroDivisionError" in failed["reason"]
    assert finished["model_sha256"] == simulate(attack=attacks[1], **values).sha


@pytest.mark.slow
def test_a_plugin_that_crashes_leaves_the_driver_to_go_on_with_actors(tmp_path):
    dies = {"name": f"{PLUGINS}:DiesOnce", "marker": str(tmp_path / "died"), "start": 2}
    values = {"clients": SOME_ATTACK, "attack": dies}
    (result,), rays, log = run_and_watch(tmp_path, AUTO | values, NEVER_LONG)
    assert (rays, "the clients' process ended with code -9" in log) == (1, True)
    assert result["model_sha256"] == simulate(**values).sha


@pytest.mark.slow
@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_plugin_that_hangs_ends_with_the_driver(tmp_path, how, status):
    gate = Gate(tmp_path, at=2)
    job = AUTO | {"clients": SOME_ATTACK, "attack": gate.attack}
    command = command_of(tmp_path, job, NEVER_LONG)
    gate.wait()
    family = command.family()
    command.process.send_signal(how)
    command.results(status)
    wait_for(lambda: not any_alive(family), 20)
    assert "Traceback" not in command.log.read_text()


@pytest.mark.slow
def test_tuning_starts_one_ray_and_each_runner_once(tmp_path):
    tuned = {"name": "norm_clip", "bound": {"tune": [0.01, 10]}}
    job = AUTO | {"data": SMALL["data"] | {"holdout": 100}, "tuning": {"trials": 4}}
    grid = {"seed": [0, 1], "defense": [tuned], "training.lr": [0.1, 0.2]}
    says = "kind = scheduler.RemoteCellRunner; start = kind.__init__\n"
    says += "kind.__init__ = lambda own, n, *more: print(f'<{n}>') or start(own, n, *more)"
    _, rays, log = run_and_watch(tmp_path, job | {"grid": grid}, f"{ALWAYS_LONG}\n{says}")
    assert (rays, log.count("<1>")) == (1, 1)


@pytest.mark.slow
def test_a_rule_does_not_see_the_variables_under_which_ray_starts(tmp_path):
    (plugin := tmp_path / "home_rule.py").write_text(SEES_HOME)
    job = AUTO | {"defense": f"{plugin}:SeesHome", "rounds": 200, "grid": {"seed": [0, 1]}}
    results, rays, _ = run_and_watch(tmp_path, job, ALWAYS_LONG)
    assert (rays, [result["status"] for result in results]) == (1, ["finished"] * 2)
