"""Ids, copies and groups in a table give no score away."""

import numpy as np
import pandas
import pytest

from flray.errors import InputError
from tests.data.samples import loaded, table

RNG = np.random.default_rng(0)
ROW, SHUFFLED = np.arange(240), RNG.permutation(240)
WHO = ROW // 6
# Six visits of each of 40 people, sorted by class. `who` shows a row's person in the inputs.
VISITS = pandas.DataFrame({"who": WHO + 0.5, "x": RNG.normal(size=240), "ill": WHO // 20})


def read(folder, frame, test=None, **keys):
    if test is not None:
        test.to_csv(folder / "test.csv", index=False)
        keys["test"] = "test.csv"
    return loaded(table(folder, frame, **{"client": None} | keys))


def shared(data):
    return set(data.x_train[:, 0]) & set(data.x_test[:, 0])


def test_a_groups_rows_stay_on_one_side_and_it_is_no_input(tmp_path):
    spelt = [f"{'Pp'[row % 2]}{who}" for row, who in enumerate(WHO)]
    data = read(tmp_path, VISITS.assign(ward=spelt), group="Ward")
    assert (data.columns, shared(data), len(data.y_test)) == (("who", "x"), set(), 48)
    assert len(set(zip(data.ties, data.x_train[:, 0], strict=True))) == len(set(data.ties)) == 32


@pytest.mark.parametrize(
    "name",
    ["patient_id", "PatientID", "userid", "Subject", "Household No.", "device", "id", "lesion_id"],
)
def test_a_persons_id_asks_for_the_group_even_if_dropped(name, tmp_path):
    frame = VISITS.assign(**{name: WHO})
    for keys in ({}, {"drop": name}, {"categories": name}, {"text": "x"}):
        with pytest.raises(InputError, match=f"group: is not set, but '{name}' looks like"):
            read(tmp_path, frame, **keys)
    assert not shared(read(tmp_path, frame, group=name))
    for independent in ("none", False):
        data = read(tmp_path, frame, group=independent)
        assert data.columns == ("who", "x")
        assert shared(data)


ORDINARY = {
    "zip code": 10_000 + 7 * (SHUFFLED % 40),
    "product_id": SHUFFLED % 40,
    "admission_type_id": SHUFFLED % 8,
    "paid": SHUFFLED % 40,
    "valid": SHUFFLED % 2,
    "student": np.where(SHUFFLED % 2, "yes", "no"),
    "subject": [f"topic {chr(97 + n % 12)}" for n in SHUFFLED],
    "household": SHUFFLED % 6,
    "number of users": SHUFFLED % 40,
    "customer age": SHUFFLED % 40,
    "income": SHUFFLED**2,
    "day": pandas.date_range("2020-01-01", periods=240),
    "hour": ROW % 24,
    "year": 1780 + ROW,
    "temperature": 100 + 2 * ROW,
    "price index": 977 * SHUFFLED,
    "engine": 800 + 100 * (SHUFFLED % 30),
    "pt": SHUFFLED % 30,
    "sensor": SHUFFLED % 200,
    "atomic number": WHO,
    "room": [f"R{n % 40:02}" for n in SHUFFLED],
}


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("policy_number", "{}"),
        ("stayid", "{}"),
        ("name", "a{}z"),
        ("患者ID", "{}"),
        ("c", "P{:03}"),
    ],
)
def test_any_key_whose_groups_keep_to_a_label_asks_for_the_group(name, form, tmp_path):
    frame = VISITS.assign(**{name: [form.format(who * 17 % 40) for who in WHO]})
    with pytest.raises(InputError, match=f"group: is not set, but '{name}' looks like"):
        read(tmp_path, frame)


def test_the_id_or_the_name_of_a_class_is_no_person(tmp_path):
    frame = VISITS.assign(ill=WHO, label_id=WHO * 17 % 40, name=[f"c{n}" for n in WHO])
    assert read(tmp_path, frame).columns == ("x",)


def test_the_targets_one_hot_code_is_left_out_but_one_classs_mark_is_not(tmp_path):
    frame = VISITS.assign(ill=SHUFFLED % 4)
    marks = pandas.get_dummies(frame["ill"], prefix="is")
    for code in (marks, marks.astype(int), marks.iloc[:, 1:]):
        assert read(tmp_path, frame.join(code)).columns == ("who", "x")
    assert "is_2" in read(tmp_path, frame.join(marks["is_2"])).recipe


def test_copies_are_found_among_few_rows_and_across_precisions(tmp_path):
    rows = pandas.DataFrame(np.random.default_rng(0).normal(size=(25, 4))).assign(ill=ROW[:25] % 2)
    rounded = rows.astype("float32").astype(str)
    for frame in (pandas.concat([rows] * 12), pandas.concat([rows, rounded])):
        assert not shared(read(tmp_path, frame))


def test_ordinary_columns_are_inputs_with_no_question(tmp_path, caplog):
    assert list(read(tmp_path, VISITS.assign(**ORDINARY)).recipe) == ["who", "x", *ORDINARY]
    assert caplog.messages == []


def test_an_id_that_cannot_leak_asks_for_nothing(tmp_path):
    frame = VISITS.assign(patient_id=WHO)
    assert len(read(tmp_path, frame.assign(user_name=WHO), client="patient_id").clients.names) == 40
    assert read(tmp_path, frame[WHO % 5 > 0], test=frame[WHO % 5 == 0]).columns == ("who", "x")
    # Each school, or each file, counts its own.
    pupils = VISITS.assign(school=ROW // 40, student=ROW % 40, ill=SHUFFLED % 2)
    assert read(tmp_path, pupils, client="school").columns == ("who", "x")
    pupils = pupils.assign(student=ROW % 120).drop(columns="school")
    assert read(tmp_path, pupils[:120], test=pupils[120:]).columns == ("who", "x")


def test_a_test_file_shares_no_group_with_the_training_rows(tmp_path):
    frame, is_test = VISITS.assign(patient_id=WHO), ROW % 24 == 0
    with pytest.raises(InputError, match="group: is not set"):
        read(tmp_path, frame[~is_test], test=frame[is_test])
    data = read(tmp_path, frame[~is_test], test=frame[is_test], group="patient_id")
    assert (shared(data), len(data.y_train), len(data.y_test)) == (set(), 180, 10)


GIVEAWAYS = {
    "n": ROW + 1,
    "shuffled": SHUFFLED,
    "stamp": 1000 + 10 * ROW,
    "Unnamed: 0": ROW % 100,
    "Sample code number": 977 * np.maximum(SHUFFLED, 5),
    "patient_id": 977 * SHUFFLED,
    "file": [f"scan_{n}.png" for n in SHUFFLED],
    "label_name": np.where(VISITS["ill"], "sick", "well"),
    "spelt": np.where(VISITS["ill"], "sick", np.where(ROW % 2, "well", "Well")),
    "recoded": 7.5 - VISITS["ill"],
    "with gaps": np.where(ROW % 9, VISITS["ill"], np.nan),
    "mostly gaps": np.where(ROW % 4, np.nan, VISITS["ill"]),
    "only if ill": np.where(VISITS["ill"], "treated", ""),
}


@pytest.mark.parametrize("name", GIVEAWAYS)
def test_a_rows_id_or_the_target_is_an_input_only_on_purpose(name, tmp_path, caplog):
    frame = VISITS.assign(**{name: GIVEAWAYS[name]})
    assert read(tmp_path, frame).columns == ("who", "x")
    assert f"'{name}'" in caplog.text
    for keep in (name, "*"):
        assert list(read(tmp_path, frame, keep=keep).recipe) == ["who", "x", name]


@pytest.mark.parametrize("keys", [{}, {"drop": "id"}, {"text": "note"}])
def test_a_rows_id_does_not_hide_its_copies(keys, tmp_path):
    notes = [f"{('Case', 'case')[row % 2]} {who}" for row, who in enumerate(WHO)]
    data = read(tmp_path, VISITS.assign(x=WHO**2, id=ROW, note=notes), **keys)
    assert len(data.y_test)
    assert not set(map(bytes, data.x_train)) & set(map(bytes, data.x_test))


def test_an_id_that_repeats_only_in_copies_is_a_rows_id(tmp_path):
    data = read(tmp_path, VISITS.assign(x=WHO**2, id=WHO))
    assert (data.columns, shared(data)) == (("who", "x"), set())
