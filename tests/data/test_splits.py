"""Copies and groups stay on one side of every split."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import flray
from flray.data.base import split_off_test
from flray.data.copies import copies_among, copies_among_texts
from flray.data.splitting import drawn_split
from flray.errors import InputError
from flray.randomness import stream
from tests.data.samples import loaded, setup_for
from tests.local import setup_of, simulate

RNG = np.random.default_rng(0)
WHO = RNG.permutation(np.repeat(np.arange(200), 6))
COINS = RNG.integers(2, size=200)[WHO]
COPIES = np.c_[WHO, RNG.normal(size=(200, 12))[WHO]]
VISITS = np.c_[WHO, RNG.normal(size=(1200, 3))]
"""In both, the first column says whose the row is."""


def npz(folder, keys=None, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return {"name": "npz", "path": folder / "data.npz", **(keys or {})}


def sides(**values):
    """Who is among the clients' rows, the server's, the rest of the holdout and the test set."""
    setup = setup_for(**values)
    data, shards = setup.dataset, setup.split
    rows = shards.rows, shards.server, shards.holdout[: shards.unseen]
    parts = (*(data.x_train[each] for each in rows), data.x_test)
    return [set(x.reshape(len(x), -1)[:, 0].tolist()) for x in parts]


def are_apart(found):
    return all(found) and sum(map(len, found)) == len(set().union(*found))


def test_copies_stay_together_whatever_their_labels(tmp_path):
    spec = npz(tmp_path, x=COPIES, y=RNG.integers(2, size=1200))
    assert are_apart(sides(data=spec))
    assert not are_apart(sides(data=spec | {"equal_rows": "independent"}))


def test_independent_rows_and_rows_without_copies_are_split_by_class_alone(tmp_path):
    for x, keys in ((COPIES, {"equal_rows": "independent"}), (VISITS, {})):
        expected = split_off_test(x, COINS, 0.2, stream(0, "data"))[2].astype(np.float32)
        np.testing.assert_array_equal(loaded(npz(tmp_path, keys, x=x, y=COINS)).x_test, expected)


@pytest.mark.parametrize("site", [WHO % 4, RNG.integers(4, size=1200)])
def test_groups_stay_together_within_and_across_clients(tmp_path, site):
    spec = npz(tmp_path, {"group": "who", "client": "site"}, x=VISITS, y=COINS, who=WHO, site=site)
    assert are_apart(sides(data=spec, partition="natural"))
    tested = np.bincount(loaded(spec).clients.test) / np.bincount(site)
    np.testing.assert_allclose(tested, 0.2, atol=0.04)


@pytest.mark.parametrize("name", ["patient_id", "subjects", "groups"])
def test_an_unused_array_of_peoples_ids_makes_flray_ask(tmp_path, name):
    spec = npz(tmp_path, x=VISITS, y=COINS, **{name: WHO})
    with pytest.raises(InputError, match=f"group: is not set, but '{name}'"):
        loaded(spec)
    assert loaded(spec | {"group": "none"}).ties is None
    assert loaded(npz(tmp_path, x=VISITS, y=COINS, **{name: np.arange(1200)})).ties is None


def test_ids_that_a_given_test_set_shares_make_flray_ask(tmp_path):
    def divided_by(is_test):
        sides = {"train": ~is_test, "test": is_test}
        arrays = {"x": VISITS, "y": COINS, "user_id": WHO}
        saved = {f"{n}_{s}": a[rows] for n, a in arrays.items() for s, rows in sides.items()}
        return npz(tmp_path, **saved)

    with pytest.raises(InputError, match="Set it to 'user_id_train'"):
        loaded(spec := divided_by(is_test := np.arange(1200) % 24 == 0))
    others = np.isin(WHO, WHO[is_test], invert=True)
    assert len(loaded(spec | {"group": "user_id_train"}).y_train) == others.sum()
    assert len(loaded(divided_by(WHO % 5 == 0)).y_train) == 960


def test_groups_that_are_the_clients_are_tested_on_whole(tmp_path):
    spec = npz(tmp_path, {"group": "who", "client": "who"}, x=VISITS, y=COINS, who=WHO)
    setup = setup_of(data=spec)
    assert (len(setup.dataset.clients.names), len(setup.dataset.y_test)) == (160, 240)
    with pytest.raises(InputError, match="data.holdout: cannot be drawn"):
        flray.run({"data": spec | {"holdout": 50}}, debug=True)


@pytest.mark.parametrize(
    "groups",
    [WHO, np.maximum(WHO, 100), RNG.zipf(1.5, 1200) % 500, np.where(WHO % 2, WHO, -1)],
    ids=["even", "one is half", "skewed", "half have none"],
)
@pytest.mark.parametrize("classes", [COINS, (RNG.random(1200) < 0.08).astype(int), WHO % 10])
def test_every_class_gives_about_the_fraction_asked(groups, classes):
    split = drawn_split(classes, 0.2, np.random.default_rng(0), copies=None, groups=groups)
    tested = np.bincount(classes, split.is_test) / np.bincount(classes)
    np.testing.assert_allclose(tested, 0.2, atol=0.06)
    assert split.is_test.mean() == pytest.approx(0.2, abs=0.02)


@given(st.integers(0, 10**6), st.integers(20, 200), st.integers(1, 60), st.floats(0.05, 0.9))
def test_any_split_has_no_leak_and_every_class_to_train_on(seed, rows, count, fraction):
    rng = np.random.default_rng(seed)
    classes, clients = rng.permutation(rows) % 3, rng.permutation(rows) % 4
    copies, groups = rng.integers(10 * rows, size=rows), rng.integers(count, size=rows)
    try:
        split = drawn_split(classes, fraction, rng, copies=copies, groups=groups, clients=clients)
    except InputError as error:
        assert error.key == "group" and count <= 3
        return
    for codes in (copies, groups):
        assert not set(codes[split.is_train]) & set(codes[split.is_test])
    assert split.is_test.any() and set(classes[split.is_train]) == {0, 1, 2}


def test_a_row_that_all_groups_share_does_not_make_them_one(tmp_path):
    x = np.r_[VISITS, np.full((200, 4), -1.0)]
    who, y = np.r_[WHO, np.arange(200)], np.r_[COINS, np.zeros(200)]
    found = sides(data=npz(tmp_path, {"group": "who"}, x=x, y=y, who=who))
    assert are_apart(found) and 35 < len(found[-1]) < 45


def test_few_distinct_rows_are_repeats_and_score_what_can_be_known(tmp_path):
    x = RNG.integers(2, size=(2000, 3))
    spec = npz(tmp_path, x=x, y=(x.sum(axis=1) > 1) ^ (RNG.random(2000) < 0.1))
    assert len(np.unique(loaded(spec).x_test, axis=0)) == 8
    assert simulate(data=spec).last("accuracy") == pytest.approx(0.9, abs=0.04)
    assert len(np.unique(loaded(spec | {"equal_rows": "together"}).x_test, axis=0)) < 3


@pytest.mark.parametrize(
    ("x", "are_copies"),
    [
        (RNG.integers(3, size=(20_000, 5)), False),
        (RNG.integers(4, size=(1000, 4)), False),
        (np.eye(20)[RNG.integers(20, size=500)], False),
        (np.repeat(RNG.integers(2, size=(300, 13)), 20, axis=0), True),
        (np.repeat(RNG.random((40, 3)), 20, axis=0), True),
        (np.repeat(RNG.random((300, 1)), 4, axis=0), True),
        (np.r_[np.zeros((500, 3)), RNG.random((500, 3))], True),
    ],
)
def test_copies_are_told_from_repeats(x, are_copies):
    assert (copies_among([x], 2, "auto") is not None) == are_copies


def test_rows_are_equal_as_a_model_sees_them():
    numbers, words = np.array([0.0, -0.0, np.nan, -np.nan, 0.0, 1.0]), np.array([1, 1, 2, 2, 2, 0])
    assert copies_among([numbers, words], 2, "together").tolist() == [0, 0, 2, 2, 4, 5]
    texts = ["Good film", "good  film ", "film good", "good film too"]
    assert copies_among_texts(texts, 2, 2, "together").tolist() == [0, 0, 2, 0]


class Arrays(flray.DataSource):
    def load(self, rng):
        return (
            COPIES[:1000],
            COINS[:1000],
            COPIES[-50:],
            COINS[-50:],
            COPIES[1000:1050],
            COINS[1000:1050],
        )


def test_a_given_test_set_stays_whole_and_its_copies_leave_the_others(caplog):
    assert are_apart(sides(data=Arrays()))
    np.testing.assert_array_equal(Arrays().dataset().x_test, COPIES[-50:].astype(np.float32))
    assert "rows are copies of test or validation rows, and are left out" in caplog.text
    assert len(Arrays(equal_rows="independent").dataset().y_train) == 1050


def test_groups_of_a_given_test_set_leave_the_training_set(tmp_path):
    arrays = {"x": VISITS, "y": COINS, "who": WHO, "site": WHO % 3}
    parts = {
        f"{n}_{side}": a[rows]
        for n, a in arrays.items()
        for side, rows in (("train", np.s_[50:]), ("test", np.s_[:50]))
    }
    spec = npz(tmp_path, {"group": "who", "client": "site"}, **parts)
    assert are_apart(sides(data=spec))
    assert np.array_equal((data := loaded(spec)).clients.train, data.x_train[:, 0] % 3)


def test_a_test_set_that_is_the_training_set_is_refused(tmp_path):
    with pytest.raises(InputError, match="equal_rows: 1,200 training rows are copies"):
        loaded(npz(tmp_path, x_train=VISITS, y_train=COINS, x_test=VISITS, y_test=COINS))


@pytest.mark.parametrize("group", ["folder", r"(p\d+)/", None])
def test_images_of_a_group_and_copies_of_an_image_stay_together(tmp_path, group):
    for number in range(120):
        who, pixels = number // 3, np.zeros((5, 5), np.uint8)
        pixels[0, :2] = who + 2, number if group else 0
        (folder := tmp_path / "ab"[who % 2] / f"p{who}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.{('png', 'bmp')[number % 2]}")
    spec = {"name": "image_folder", "path": tmp_path, "group": group, "holdout": 12}
    assert are_apart(sides(data=spec))


def test_the_fingerprint_covers_class_names_and_groups(tmp_path):
    changes = [{}, {"y": np.array(["no", "yes"])[COINS]}, {"who": WHO // 2}]
    arrays = {"x": VISITS, "y": COINS, "who": WHO}
    found = {loaded(npz(tmp_path, {"group": "who"}, **arrays | c)).fingerprint for c in changes}
    assert len(found) == 3
