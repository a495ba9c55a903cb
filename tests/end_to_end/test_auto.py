"""With no key of `resources`, the command starts only what the work needs."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.end_to_end.support import LIGHT, Command, store_of
from tests.local import SMALL, simulate

AUTO = SMALL | {"tracking": {"save_model": False}}

pytestmark = pytest.mark.skipif(os.cpu_count() < 2, reason="one CPU leaves nothing to choose")


def run_and_watch(folder, job):
    """The results, whether a Ray was started, and the log."""
    command, names = Command(folder, job, CUDA_VISIBLE_DEVICES=""), set()
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(command.results)
        while not results.done():
            with suppress(psutil.NoSuchProcess):
                names |= {child.name() for child in psutil.Process(command.process.pid).children()}
            time.sleep(0.1)
    return results.result(), "raylet" in names, command.log.read_text()


def test_neither_a_small_grid_nor_a_finished_one_starts_ray(tmp_path):
    job = SMALL | {"grid": {"seed": [0, 1]}}
    results, had_ray, _ = run_and_watch(tmp_path, job)
    assert [r["model_sha256"] for r in results] == [simulate(seed=s).sha for s in (0, 1)]
    assert not had_ray
    assert store_of(tmp_path / "home").client.list_artifacts(results[0]["run_id"], "model")
    again, had_ray, _ = run_and_watch(tmp_path, job | {"resources": LIGHT["resources"]})
    assert (again, had_ray) == (results, False)


def test_an_actor_joins_the_driver_for_long_rounds(tmp_path):
    values = {"training": {"steps": 150}, "defense": "median", "attack": "alie", "rounds": 4}
    values["clients"] = {"count": 6, "attackers": 1}
    (result,), had_ray, _ = run_and_watch(tmp_path, AUTO | values)
    tags = store_of(tmp_path / "home").client.get_run(result["run_id"]).data.tags
    assert (had_ray, int(tags["flray.actors"]) > 1) == (True, True)
    assert result["model_sha256"] == simulate(**values).sha


@pytest.mark.slow
def test_a_long_grid_takes_on_more_runners_and_says_how_long_it_will_take(tmp_path):
    values = {"rounds": 400, "algorithm": "dsgd", "evaluation": {"every": 400}}
    results, had_ray, log = run_and_watch(
        tmp_path, SMALL | values | {"grid": {"seed": [*range(24)]}}
    )
    assert had_ray
    assert "The grid will take about" in log
    assert [r["model_sha256"] for r in results[-4:]] == [
        simulate(seed=seed, **values).sha for seed in range(20, 24)
    ]
