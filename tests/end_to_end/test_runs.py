"""`flray.run` with real actors and a real store, on a Ray that the caller has started."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas
import psutil
import pytest
import ray
import torch

import flray
from flray.actors import startup
from flray.models.network import CPU
from flray.tracking import schema
from tests.end_to_end.support import LIGHT, SOME_ATTACK, Gate, runs_of, steps_of, store_of, wait_for
from tests.local import PLUGINS, SMALL, WAYS_TO_TRAIN, setup_of, simulate


@pytest.fixture(scope="module", autouse=True)
def _callers_ray():
    with startup.connect(None):
        yield
        assert ray.is_initialized()


def own_actors(kind):
    children = psutil.Process().children(recursive=True)
    return [
        child for child in children if kind in "".join(child.as_dict(["cmdline"])["cmdline"] or ())
    ]


@pytest.mark.parametrize("actors", [1, 2, 3])
def test_the_model_is_bit_identical_with_any_number_of_actors(actors):
    values = {"clients": {"count": 3, "malicious": 0.3}, "partition": "dirichlet", "model": "cnn"}
    values["training"] = {"steps": 2, "lr": 0.01}
    cells = [{"attack": "none"}, {"attack": "sign_flip"}]
    grid = {"name": f"actors-{actors}", "grid": {"attack": ["none", "sign_flip"]}}
    results = flray.run(LIGHT | values | grid, [f"resources.actors={actors}"])
    assert [r.model_sha256 for r in results] == [simulate(**values, **cell).sha for cell in cells]
    assert store_of().client.get_run(results[0].run_id).data.tags["flray.actors"] == str(actors)
    wait_for(lambda: not own_actors("ClientActor"))


def test_a_grid_is_logged_whole_and_extended_without_repeating_a_cell(tmp_path):
    import mlflow

    name = '<b>it\'s</b> "$x" = 100%'
    values = {
        "clients": {"count": 10, "malicious": 0.2},
        "attack": "model_flip",
        "encryption": "she",
    }
    job = SMALL | values | {"name": name, "grid": {"defense": ["ppbrfl", "median"], "seed": [0]}}
    finished, refused = results = flray.run(job)
    expected, store = simulate(**values, defense="ppbrfl"), store_of()
    assert (finished.status, finished.model_sha256) == ("finished", expected.sha)
    assert (refused.status, refused.reason[:24]) == ("not_applicable", "median reads the updates")
    assert results.to_frame().loc[0, ["defense", "accuracy"]].tolist() == [
        "ppbrfl",
        expected.last("accuracy"),
    ]

    (parent,), cells = runs_of(store, name)
    run = store.client.get_run(finished.run_id)
    assert {each.data.tags[schema.PARENT] for each in cells} == {parent.info.run_id}
    assert {each.info.status for each in (parent, *cells)} == {"FINISHED"}
    assert run.info.run_name == "defense=ppbrfl seed=0"
    assert run.data.params["version.torch"] in torch.__version__
    assert (run.data.params["attack"], run.data.params["training.lr"]) == ("model_flip", "0.1")
    for metric in ("f1", "loss", "bytes/up", "attackers/present", "attackers/accepted"):
        assert list(store.series(finished.run_id, metric).values()) == expected.series(metric)
    assert steps_of(store, finished.run_id, "seconds/encrypt") == [1, 2, 3]

    files = Path(store.client.download_artifacts(finished.run_id, "", tmp_path))
    assert {"confusion_matrix.png", "partition.png", "selection.png"} < {
        f.name for f in files.iterdir()
    }
    table = pandas.read_csv(files / "clients.csv")
    assert (len(table), set(table[table.malicious].status)) == (30, {"rejected"})
    x, y = setup_of().dataset.test(CPU).take(slice(None))
    predicted = mlflow.pyfunc.load_model(str(files / "model")).predict(x.numpy()).argmax(axis=1)
    assert np.mean(predicted == y.numpy()) == finished.metrics["accuracy"]

    light = ["resources={actors: 1, parallel_cells: 1}", "tracking.save_model=false"]
    extended = flray.run(job, [*light, "grid.seed=[0, 1]"])
    assert (extended[0], extended[2]) == (finished, refused)
    assert len(runs_of(store, name)[1]) == 4
    (again,) = flray.run(files / "config.yaml", light, fresh=True)
    assert (again.run_id != finished.run_id, again.model_sha256) == (True, expected.sha)
    assert store.client.get_run(finished.run_id).data.tags[schema.MODEL_SHA256] == expected.sha


def test_a_client_that_raises_fails_its_cell_and_a_killed_actor_changes_nothing(tmp_path):
    dies = {"name": f"{PLUGINS}:DiesOnce", "marker": str(tmp_path / "died"), "start": 2}
    grid = {"attack": [{"name": f"{PLUGINS}:Raises", "start": 2}, dies]}
    failed, survived = flray.run(LIGHT | {"name": "faults", "clients": SOME_ATTACK, "grid": grid})
    store = store_of()
    assert (failed.status, store.client.get_run(failed.run_id).info.status) == ("failed", "FAILED")
    assert "in round 2 failed: ZeroDivisionError" in failed.reason
    assert (
        "Traceback" in Path(store.client.download_artifacts(failed.run_id, "error.txt")).read_text()
    )
    assert (tmp_path / "died").exists()
    assert survived.model_sha256 == simulate(attack=dies, clients=SOME_ATTACK).sha
    assert steps_of(store, survived.run_id) == [1, 2, 3]


@pytest.mark.slow
def test_a_fault_of_cuda_fails_its_cell_and_not_the_next():
    grid = {"attack": [{"name": f"{PLUGINS}:SpoilsItsGpu", "faults": f} for f in (True, False)]}
    results = flray.run(LIGHT | {"name": "cuda", "clients": SOME_ATTACK, "grid": grid})
    assert [result.status for result in results] == ["failed", "finished"]


SHARDED = {"model": {"name": "mlp", "hidden": 1600}, "clients": {"count": 7, "malicious": 0.2}}


@pytest.mark.slow
def test_a_killed_shard_changes_nothing(tmp_path):
    gate = Gate(tmp_path, at=2)
    values = SHARDED | {"attack": gate.attack, "defense": {"name": "krum", "steps": ["nnm"]}}
    with ThreadPoolExecutor() as thread:
        running = thread.submit(flray.run, LIGHT | values, ["resources.shards=2"])
        gate.wait()
        victim, _ = own_actors("ShardActor")
        victim.kill()
        gate.open()
    assert running.result()[0].model_sha256 == simulate(**values).sha


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 3])
def test_shard_actors_give_the_bits_of_the_server(shards):
    rules = ["median", "trimmed_mean", "krum", "geometric_median"]
    rules += [{"name": "trimmed_mean", "steps": ["nnm"]}, "dnc"]
    job = (
        LIGHT | SHARDED | {"name": f"shards-{shards}", "attack": "alie", "grid": {"defense": rules}}
    )
    results = flray.run(job, [f"resources.shards={shards}"])
    expected = [simulate(**SHARDED, attack="alie", defense=rule).sha for rule in rules]
    assert [result.model_sha256 for result in results] == expected
    tags = [store_of().client.get_run(result.run_id).data.tags for result in results]
    assert ["flray.shard_nodes" in each for each in tags] == [True] * 5 + [False]


@pytest.mark.slow
def test_a_killed_crypto_worker_changes_nothing(tmp_path):
    gate = Gate(tmp_path, at=2)
    values = {"clients": SOME_ATTACK, "attack": gate.attack, "encryption": "she"}
    with ThreadPoolExecutor() as thread:
        running = thread.submit(flray.run, LIGHT | values | {"name": "crypto"})
        gate.wait()
        victims = own_actors("CryptoActor")
        for victim in victims:
            victim.kill()
        gate.open()
    assert victims
    assert running.result()[0].model_sha256 == simulate(**values).sha


@pytest.mark.slow
def test_a_client_that_hangs_is_cut_off_and_counted_as_dropped():
    attack = {"name": f"{PLUGINS}:Hangs", "start": 2, "stop": 2}
    values = {"name": "hang", "clients": SOME_ATTACK, "attack": attack, "server": {"timeout": 4}}
    (result,) = flray.run(LIGHT | values)
    assert list(store_of().series(result.run_id, "clients/dropped").values()) == [0, 1, 0]
    assert list(store_of().series(result.run_id, "honest/accepted").values()) == [6, 5, 6]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_gpu_where_there_is_none_is_refused_before_anything_is_logged():
    with pytest.raises(flray.InputError, match="gpus_per_actor: wants 0.5 of a GPU .* 0 GPUs"):
        flray.run(LIGHT | {"name": "gpu", "resources": {"gpus_per_actor": 0.5}})
    assert store_of().client.get_experiment_by_name("gpu") is None


@pytest.mark.slow
def test_ten_actors_and_a_crypto_pool_share_two_cpus():
    values = {"clients": {"count": 10}, "encryption": "she"}
    (result,) = flray.run(LIGHT | values, ["resources={actors: 10, crypto_workers: 2}"])
    assert result.model_sha256 == simulate(**values).sha


def trained_with_a_loss(folder, way, actors):
    """On real actors, one of which is killed in mid-run, beside an undisturbed cell."""
    folder.mkdir()
    dies = {"name": f"{PLUGINS}:DiesOnce", "marker": str(folder / "died"), "start": 3}
    clients = {"count": 9, "per_round": 6, "dropout": 0.2, "malicious": 0.5}
    values = {"clients": clients, "partition": "dirichlet", "attack": dies, "rounds": 5} | way
    (result,) = flray.run(LIGHT | values, [f"resources.actors={actors}"])
    assert (folder / "died").exists()
    return result.model_sha256, simulate(**values).sha


def test_plugins_and_their_state_travel_to_actors_and_outlive_one(tmp_path):
    way = {
        key: v for name in ("top-k", "nesterov", "step") for key, v in WAYS_TO_TRAIN[name].items()
    }
    disturbed, undisturbed = trained_with_a_loss(tmp_path / "run", way, actors=2)
    assert disturbed == undisturbed


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS_TO_TRAIN.values(), ids=WAYS_TO_TRAIN)
def test_every_way_to_train_gives_the_same_bits_on_1_and_3_actors_after_a_kill(way, tmp_path):
    hashes = {sha for n in (1, 3) for sha in trained_with_a_loss(tmp_path / str(n), way, n)}
    assert len(hashes) == 1


def test_a_declared_file_that_only_an_actor_reads_counts_for_a_class_given_as_an_object(tmp_path):
    table = tmp_path / "shift"

    class Shifts(flray.Attack):
        depends_on = [table]

        def poison_data(self, x, y, context):
            return x, (y + int(table.read_text())) % 4

    def run(shift):
        table.write_text(shift)
        (result,) = flray.run(LIGHT | {"name": "live", "clients": SOME_ATTACK, "attack": Shifts()})
        return result.run_id, result.model_sha256

    first, same, other = map(run, "112")
    assert first == same
    assert not {*first} & {*other}
