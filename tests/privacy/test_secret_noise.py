"""Nothing that is logged gives the noise away, unless `privacy.seed` asks for that."""

import io
import zipfile

import numpy as np
import pytest

import flray
from flray.cell.budget import budget_of
from flray.config.job import load_job
from flray.tasks.scores import CLASSIFICATION
from flray.tracking.spool import Spool
from flray.tracking.summary import summarize
from tests.end_to_end.support import LIGHT
from tests.local import SMALL, setup_of, simulate, simulation_of

NOISY = {"clip": 0.5, "noise": 1.1}
SAMPLED = {"count": 40, "per_round": 20}
both_kinds = pytest.mark.parametrize("name", ["central", "local"])


def cohorts(run):
    return [[row["client"] for row in record["clients"]] for record in run.records]


@both_kinds
def test_two_runs_of_one_seed_have_unrelated_noise(name):
    runs = [simulate(privacy={"name": name, **NOISY}, clients=SAMPLED, rounds=1) for _ in "ab"]
    steps = [run.model - run.simulation.federation.first_model for run in runs]
    assert abs(np.corrcoef(steps)[0, 1]) < 0.3
    # Sampling lowers the central epsilon only while it is secret. The local one counts on none.
    assert (cohorts(runs[0]) == cohorts(runs[1])) == (name == "local")
    assert not [
        flag for flag in summarize(runs[0].records, CLASSIFICATION).flags if "epsilon" in flag
    ]


@both_kinds
def test_public_noise_repeats_and_says_that_its_epsilon_is_simulated(name):
    def run(public, seed=0):
        return simulate(privacy={"name": name, "seed": public, **NOISY}, seed=seed, rounds=1)

    runs = [run(7), run(7), run(8), run(7, seed=1)]
    steps = [each.model - each.simulation.federation.first_model for each in runs]
    assert runs[0].sha == runs[1].sha
    assert np.abs(np.corrcoef(steps)[0, 2:]).max() < 0.3
    assert "epsilon_simulated" in summarize(runs[0].records, CLASSIFICATION).flags
    assert "only simulated" in str(runs[0].simulation.federation.budget)


@both_kinds
def test_a_resumed_cell_draws_from_its_spools_key(name, tmp_path, checkpoint_every_round):
    setup = setup_of(privacy={"name": name, **NOISY}, clients=SAMPLED)

    def rounds(checkpoint=None):
        keyed = setup.config.privacy.with_key(Spool(tmp_path).key())
        config = setup.config.model_copy(update={"privacy": keyed})
        return list(simulation_of(type(setup)(config, setup.dataset, setup.split)).run(checkpoint))

    whole = rounds()
    assert rounds(whole[0].checkpoint)[-1].checkpoint == whole[-1].checkpoint
    assert (tmp_path / "noise.key").stat().st_mode & 0o077 == 0


def test_the_key_is_in_nothing_that_a_run_leaves(tmp_path, monkeypatch, capfd):
    keys, own = [], Spool.key
    monkeypatch.setattr(Spool, "key", lambda spool: keys.append(own(spool)) or keys[-1])
    monkeypatch.setenv("FLRAY_HOME", str(tmp_path))
    values = {"privacy": {"name": "central", **NOISY}, "tracking": {"save_pictures": False}}
    (result,) = flray.run(SMALL | values | {"tracking": LIGHT["tracking"] | values["tracking"]})
    left = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    archives = [zipfile.ZipFile(io.BytesIO(each)) for each in left if each.startswith(b"PK")]
    left += [archive.read(name) for archive in archives for name in archive.namelist()]
    left.append("".join(capfd.readouterr()).encode())
    (key,) = keys
    assert archives and result.metrics["epsilon"] > 0
    assert not any(form in each for each in left for form in (key, key.hex().encode()))


def test_scaling_from_all_clients_data_is_flagged():
    data = SMALL["data"] | {"normalize": True}
    run = simulate(privacy={"name": "central", **NOISY}, data=data, rounds=1)
    assert "epsilon_partial" in summarize(run.records, CLASSIFICATION).flags


def config_of(**values):
    return load_job(SMALL | values).variants[0].config


@pytest.mark.parametrize(("count", "delta"), [(10, 1e-5), (10_000, 1e-5), (1_000_000, 1e-7)])
def test_the_default_delta_is_well_below_one_client(count, delta):
    config = config_of(privacy={"name": "local", **NOISY}, clients={"count": count})
    assert config.privacy.delta == delta


def test_a_long_runs_epsilon_never_falls_and_ends_exact():
    def budget(rounds, **more):
        privacy = {"name": "central", **NOISY, **more}
        return budget_of(config_of(privacy=privacy, clients=SAMPLED, rounds=rounds))

    spent = [budget(125).spent(round)["epsilon"] for round in (100, 101, 110, 111, 121, 125)]
    assert spent == sorted(spent)
    assert spent[1] >= budget(101).spent(101)["epsilon"]
    assert spent[-1] < budget(130).spent(130)["epsilon"]
    assert spent[-1] < 0.95 * budget(125, accountant="rdp").spent(125)["epsilon"]
