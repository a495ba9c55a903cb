"""Each mode gives one model, however the work is split and whatever dies."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import ray

import flray
from flray.actors import cell_runner, startup
from flray.actors.crypto_actor import ShareServerActor
from flray.crypto.shares import Triple
from tests.end_to_end.support import LIGHT, Gate, store_of
from tests.local import PLUGINS, pretending, setup_of, simulate, simulation_of

SHE = {"name": "she", "k0": 256, "k1": 80, "k2": 96}
CENTRAL = {"name": "central", "noise": 0.5, "clip": 0.2, "seed": 0}
MODES = {
    "two-servers": {"encryption": "two_server", "defense": "centered_clipping"},
    "measured-reports": {"encryption": "two_server", "defense": "ppbrfl"},
    "buckets": {"encryption": SHE, "defense": {"name": "median", "steps": ["bucketing"]}},
    "central": {"privacy": CENTRAL},
    "central-encrypted": {"privacy": CENTRAL, "encryption": SHE},
    "central-two-servers": {"privacy": CENTRAL, "encryption": "two_server"},
    "local": {"privacy": {"name": "local", "epsilon": 50, "seed": 0}, "algorithm": "dsgd"},
}
COMMON = {
    "clients": {"count": 9, "per_round": 6, "dropout": 0.2, "malicious": 0.3},
    "partition": "dirichlet",
    "rounds": 4,
    "evaluation": {"inversion": {"rounds": [3], "iterations": 3}},
}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def results(records):
    kept = ("epsilon", "inversion/ssim", "inversion/decoy_ssim", "loss")
    return [[record["metrics"].get(name) for name in kept] for record in records]


@every_mode
def test_on_more_workers_and_from_a_checkpoint(mode, checkpoint_every_round):
    setup = setup_of(**COMMON, **mode, attack="sign_flip")
    whole = list(simulation_of(setup).run())
    rest = list(simulation_of(setup, workers=pretending(3)).run(whole[1].checkpoint))
    assert rest[-1].checkpoint == whole[-1].checkpoint
    assert results(each.record for each in rest) == results(each.record for each in whole[2:])


@pytest.fixture(scope="module")
def _ray():
    with startup.connect(None):
        yield


def actors_named(*kinds):
    lines = {c: c.as_dict(["cmdline"])["cmdline"] or () for c in psutil.Process().children(True)}
    return [child for child, line in lines.items() if any(k in "".join(line) for k in kinds)]


def disturbed(mode, folder, resources, kinds):
    gate = Gate(folder, at=3)
    values = COMMON | mode | {"attack": gate.attack}
    with ThreadPoolExecutor() as thread:
        running = thread.submit(flray.run, LIGHT | values | {"resources": resources})
        gate.wait()
        victims = [found[0] for kind in kinds if (found := actors_named(kind))]
        for victim in victims:
            victim.kill()
        gate.open()
    (result,), expected = running.result(), simulate(**values)
    assert victims and result.model_sha256 == expected.sha
    assert result.metrics.get("epsilon") == expected.series("epsilon")[-1]
    assert result.metrics["inversion/ssim"] == expected.series("inversion/ssim")[2]
    return result


@pytest.mark.usefixtures("_ray")
@pytest.mark.slow
def test_a_killed_server_changes_nothing_and_the_picture_is_logged(tmp_path):
    mode = MODES["two-servers"] | {"privacy": {"name": "local", "noise": 0.01, "seed": 0}}
    result = disturbed(mode, tmp_path, {"actors": 1, "crypto_workers": 1}, ["ShareServerActor"])
    files = {each.path for each in store_of().client.list_artifacts(result.run_id)}
    assert "inversion-3.png" in files


@pytest.mark.slow
@pytest.mark.usefixtures("_ray")
@every_mode
def test_on_three_real_actors_after_a_kill(mode, tmp_path):
    kinds = ["ClientActor", "CryptoActor", "ShareServerActor"]
    disturbed(mode, tmp_path, {"actors": 3, "crypto_workers": 2}, kinds)


@pytest.mark.slow
@pytest.mark.usefixtures("_ray")
def test_neither_actor_ever_receives_the_others_share(tmp_path, monkeypatch):
    def writing_down(name):
        def method(self, address, *arguments):
            folder = tmp_path / f"server-{psutil.Process().pid}"
            folder.mkdir(exist_ok=True)
            arrays = [a for each in arguments for a in (each if type(each) is Triple else [each])]
            np.savez(folder / f"{name}-{len(list(folder.iterdir()))}", *arrays)
            return getattr(ShareServerActor, name)(self, address, *arguments)

        return method

    names = [name for name in dir(ShareServerActor) if name[0] != "_" and name != "load"]
    listener = type("Listener", (ShareServerActor,), {n: writing_down(n) for n in names})
    monkeypatch.setattr(cell_runner, "_RemoteServer", ray.remote(listener))
    values = {"encryption": "two_server", "defense": "fltrust", "model": f"{PLUGINS}:Normed"}
    assert flray.run(LIGHT | values)[0].model_sha256 == simulate(**values).sha

    def words(folder, pattern):
        files = sorted(folder.glob(pattern))
        return np.concatenate([a.ravel() for f in files for a in np.load(f).values()])

    first, second = tmp_path.glob("server-*")
    shares = [words(folder, "receive-*") for folder in (first, second)]
    assert np.abs((shares[0] + shares[1]).view(np.int64)).max() < 2**31  # together, the updates
    assert not np.isin(shares[0], words(second, "*")).any()
    assert not np.isin(shares[1], words(first, "*")).any()
