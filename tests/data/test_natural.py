"""Clients that the data names, and the accuracy that each client gets."""

import json

import numpy as np
import pandas
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import flray
from flray.data.natural import rows_to_test, stable_order
from flray.errors import InputError
from tests.data.samples import (
    SITES,
    cells,
    loaded,
    patients,
    resumed_sha,
    setup_for,
    table,
    trained,
)


@pytest.fixture
def natural(tmp_path):
    return {"data": table(tmp_path), "partition": "natural", "model": "logistic", "rounds": 2}


def predictions(run):
    setup = run.simulation.federation.setup
    network = setup.network()
    network.load(torch.from_numpy(run.model))
    return network.module(setup.dataset.test("cpu").take(slice(None)).x).argmax(1).numpy()


def test_each_client_holds_its_own_rows_and_a_share_of_the_test_set(tmp_path):
    frame = patients().assign(age=lambda frame: frame["site"].map(SITES.index))
    setup = setup_for(data=table(tmp_path, frame), partition="natural")
    data, names = setup.dataset, setup.dataset.clients.names
    assert sorted(names) == sorted(SITES)
    assert setup.config.clients.count == setup.config.clients.per_round == 5
    for client, name in enumerate(names):
        tested = data.x_test[data.clients.test == client, 0]
        assert {*data.x_train[setup.split.of(client), 0], *tested} == {SITES.index(name)}
        assert abs(len(tested) - (frame["site"] == name).sum() / 5) < 1


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=30), st.floats(0.2, 0.9))
def test_every_client_and_class_keeps_a_row_to_train_on(pairs, fraction):
    classes, clients = np.array(pairs + [(0, 0)] * 10).T
    is_test = rows_to_test(classes, clients, fraction, np.random.default_rng(0))
    assert ({*classes[~is_test]}, {*clients[~is_test]}) == ({*classes}, {*clients})
    assert np.array_equal(stable_order(clients), clients.argsort(kind="stable"))


def test_small_clients_favour_no_class_in_the_test_set():
    rng, clients = np.random.default_rng(0), np.arange(50_000) // 5
    classes = (rng.random(50_000) < 0.3).astype(int)
    is_test = rows_to_test(classes, clients, 0.2, rng)
    assert (np.bincount(clients[is_test]) == 1).all()
    assert classes[is_test].mean() == pytest.approx(0.3, abs=0.015)


def test_the_holdout_takes_no_clients_last_row_and_ignores_the_partition(tmp_path):
    frame = patients().assign(site=[f"site {min(row, 100)}" for row in range(200)])
    data = table(tmp_path, frame, holdout=50)
    own, dealt = (setup_for(data=data, partition=name) for name in ("natural", "iid"))
    assert own.dataset.clients.names == tuple(f"site {number}" for number in range(101))
    assert np.array_equal(own.split.holdout, dealt.split.holdout)
    assert (
        "client_accuracy/mean"
        in trained(data=data, partition="natural", rounds=1).records[0]["metrics"]
    )


def test_what_depends_on_the_count_follows_the_data(tmp_path):
    data = table(tmp_path, patients().assign(site=np.arange(200) % 40))
    clients = {"per_round": 30, "malicious": 0.2, "malicious_per_round": 6}
    config = setup_for(data=data, partition="natural", clients=clients, defense="krum").config
    assert (config.clients.count, config.clients.attacker_count, config.defense.f) == (40, 8, 6)


def test_the_noise_for_a_budget_follows_the_data_too(natural):
    private = {"privacy": {"name": "central", "clip": 1, "epsilon": 8, "seed": 0}}
    own = setup_for(**natural | private, clients={"per_round": 2}).config
    dealt = setup_for(
        **natural | private | {"partition": "iid"}, clients={"count": 5, "per_round": 2}
    )
    assert own.privacy == dealt.config.privacy


def test_attackers_are_named_and_the_others_are_scored_on_their_own_rows(natural):
    run = trained(**natural, clients={"attackers": ["na", "007"]}, attack="label_flip")
    data = run.simulation.federation.setup.dataset
    rows = run.records[0]["clients"]
    assert {data.clients.names[row["client"]] for row in rows if row["malicious"]} == {"NA", "007"}
    right = pandas.Series(predictions(run) == data.y_test)
    honest = (
        right.groupby(np.array(data.clients.names)[data.clients.test]).mean().drop(["NA", "007"])
    )
    assert run.last("client_accuracy/worst") == pytest.approx(honest.min())
    assert run.last("client_accuracy/mean") == pytest.approx(honest.mean())
    assert honest.min() < honest.mean()


def test_invented_clients_are_scored_by_their_mix_of_labels():
    run = trained(
        partition={"name": "dirichlet", "alpha": 0.2}, clients={"attackers": [3]}, rounds=1
    )
    setup = run.simulation.federation.setup
    data = setup.dataset
    recall = pandas.Series(predictions(run) == data.y_test).groupby(data.y_test).mean().to_numpy()
    each = [recall[data.y_train[setup.split.of(c)]].mean() for c in range(10) if c != 3]
    assert run.last("client_accuracy/worst") == pytest.approx(min(each))
    assert run.last("client_accuracy/mean") == pytest.approx(np.mean(each))


def test_names_that_look_like_numbers_stay_as_written(tmp_path):
    data = loaded(table(tmp_path, patients().assign(site=["007", "7", "7.0", "1e3"] * 50)))
    assert sorted(data.clients.names) == ["007", "1e3", "7", "7.0"]


def test_a_number_is_a_name_or_an_id_but_never_a_guess(tmp_path):
    data = table(tmp_path, patients().assign(site=[1, 2, 3, 700] * 50))

    def ids(attackers):
        clients = {"attackers": attackers}
        return setup_for(data=data, partition="natural", clients=clients).config.clients.attackers

    assert (ids(["1"]), ids([700]), ids([0]), ids("3"), ids(1)) == ((0,), (3,), (0,), (2,), 1)
    with pytest.raises(InputError, match="one client's name and the id of '2'"):
        ids([1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"clients": {"count": 10}}, "clients.count: is 10, but the data has 5 clients"),
        ({"clients": {"per_round": 6}}, "clients.per_round: is 6, but there are 5"),
        ({"clients": {"attackers": ["Zurich 東京"]}}, "Did you mean 'Zürich 東京'"),
        ({"clients": {"attackers": [False]}}, "Put it in quotes"),
        ({"clients": {"attackers": 1, "attacker_data": "borrowed"}}, "cannot be `borrowed`"),
        ({"clients": {"attackers": ["NA"]}, "partition": "iid"}, "only the clients of `partition"),
        ({"defense": "bulyan"}, "needs 7 updates, but a round has 5"),
        ({"data": "digits"}, "partition: is `natural`, but the data names no clients"),
    ],
)
def test_a_fault_is_named(natural, changes, message):
    with pytest.raises(InputError, match=message):
        cells(**natural | changes)


def test_a_test_file_may_name_no_clients_or_strangers(tmp_path, caplog):
    spec, test = table(tmp_path, test="test.csv"), patients(40, seed=1)
    test.drop(columns="site").to_csv(tmp_path / "test.csv", index=False)
    assert loaded(spec).clients.test is None
    test.assign(site=["NA", "Oslo"] * 20).to_csv(tmp_path / "test.csv", index=False)
    run = trained(data=spec | {"test": tmp_path / "test.csv"}, partition="natural", rounds=1)
    right = predictions(run) == run.simulation.federation.setup.dataset.y_test
    assert (
        run.last("client_accuracy/worst") == run.last("client_accuracy/mean") == right[::2].mean()
    )
    assert "20 test rows belong to clients with no training row, such as 'Oslo'" in caplog.text


def test_an_npz_array_names_the_clients(tmp_path):
    owner, path = np.arange(60) % 3, tmp_path / "a.npz"
    x, y, names = np.c_[owner, owner], np.arange(60) % 2, np.array(["a", "b", "c"])[owner]
    split = {"x_train": x, "y_train": y, "x_test": x[:7], "y_test": y[:7]}
    for arrays, client in [
        ({"x": x, "y": y, "site": names}, "site"),
        ({"x": x, "y": y, "site": owner[:, None] + 9.0}, "Site"),
        (split | {"site_train": names.astype("S"), "test_site": names[:7]}, "site"),
        (split | {"site_train": names, "site_test": names[:7]}, "site_train"),
    ]:
        np.savez(path, **arrays)
        data = loaded({"name": "npz", "path": path, "client": client})
        assert data.clients.names in (("a", "b", "c"), ("9", "10", "11"))
        assert np.array_equal(data.clients.train, data.x_train[:, 0])
        assert np.array_equal(data.clients.test, data.x_test[:, 0])
    np.savez(path, x=x, y=y, site=names[1:])
    for client, message in [("site", r"has shape \(59,\)"), ("sites", "Did you mean 'site'")]:
        with pytest.raises(InputError, match=message):
            loaded({"name": "npz", "path": path, "client": client})


@pytest.mark.parametrize(
    ("layout", "level"),
    [
        ("{site}/{kind}", 1),
        ("{kind}/{site}", 2),
        ("{split}/{site}/{kind}", 1),
        ("all/{site}/{split}/{kind}", 1),
    ],
)
def test_a_level_of_folders_names_the_clients(layout, level, tmp_path):
    for row in range(20):
        site, kind = row % 2, row // 2 % 2
        names = {"site": ("east", "west")[site], "kind": ("cat", "dog")[kind]}
        folder = tmp_path / layout.format(**names, split="train" if row < 16 else "test")
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (6, 6), (site, kind, 9)).save(folder / f"{row}.png")
    data = loaded({"name": "image_folder", "path": tmp_path, "client": level})
    assert (data.clients.names, data.class_names) == (("east", "west"), ("cat", "dog"))
    assert data.x_train[:, :2, 0, 0].T.tolist() == [[*data.clients.train], [*data.y_train]]
    assert data.x_test[:, 0, 0, 0].tolist() == data.clients.test.tolist()
    assert len(data.y_test) == 4


class ByAge(flray.Partition):
    def assign(self, labels, clients, rng, rows):
        return (rows.x[:, rows.columns.index("age")] > 50).astype(int)


def test_a_plugin_partition_sees_its_rows(tmp_path):
    setup = setup_for(data=table(tmp_path), partition=ByAge(), clients={"count": 2})
    young, old = (setup.dataset.x_train[setup.split.of(client), 0] for client in (0, 1))
    assert young.max() <= 50 < old.min()


def test_it_resumes_to_the_same_bits(natural):
    values = natural | {"clients": {"attackers": "NA"}, "attack": "alie", "defense": "median"}
    assert resumed_sha(**values) == trained(**values).sha


def test_a_run_without_pictures_keeps_their_tables_and_its_identity(natural, tmp_path):
    from flray.tracking.store import open_store, quiet_mlflow
    from tests.tracking.tracked import grid_of, track

    values = natural | {"clients": {"attackers": 1}, "defense": "ppbrfl"}
    grid = grid_of("plain", **values, tracking={"save_pictures": False})
    with quiet_mlflow():
        store = open_store(tmp_path / "home")
        _, (result,) = track(store, grid)
        files = {each.path for each in store.client.list_artifacts(result.run_id)}
    assert {"client_accuracy.csv", "clients.csv", "confusion_matrix.csv"} < files
    assert not [name for name in files if name.endswith(".png")]
    assert grid.cells[0].id == grid_of("plain", **values).cells[0].id


def test_names_stay_text_in_a_runs_files_and_its_config_runs_again(natural, tmp_path):
    from flray.tracking.store import open_store, quiet_mlflow
    from tests.tracking.tracked import grid_of, track

    frame = patients().rename(columns={"smokes": "=cmd|<i>"})
    values = natural | {"data": table(tmp_path, frame), "clients": {"attackers": ["007"]}}
    grid = grid_of("names", **values, attack="sign_flip", defense="ppbrfl")
    with quiet_mlflow():
        store = open_store(tmp_path / "home")
        _, (result,) = track(store, grid)
        folder = tmp_path / store.client.download_artifacts(result.run_id, "", str(tmp_path))
    scores = pandas.read_csv(folder / "client_accuracy.csv", keep_default_na=False)
    rounds = pandas.read_csv(folder / "clients.csv", keep_default_na=False)
    assert {*scores["client_name"]} == {*rounds["client_name"]} == {"'=1+1", *SITES[1:]}
    assert scores["client_name"][scores["attacker"]].tolist() == ["007"]
    worst = scores["accuracy"][~scores["attacker"]].min()
    assert result.metrics["client_accuracy/worst"] == pytest.approx(worst)
    assert "=cmd|<i>=never" in json.loads((folder / "encoding.json").read_bytes())["inputs"]
    for picture in ("client_accuracy", "partition", "selection"):
        Image.open(folder / f"{picture}.png").verify()
    (again,) = cells(**yaml.safe_load((folder / "config.yaml").read_bytes()))
    assert again.id == grid.cells[0].id


def test_a_name_that_yaml_reads_as_another_clients_id_is_refused(tmp_path):
    data = table(tmp_path, patients().assign(site=["01", "02", "03", "04"] * 50))
    with pytest.raises(InputError, match='as in "01"'):
        cells(data=data, partition="natural", clients={"attackers": [1]})
