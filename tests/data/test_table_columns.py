"""What becomes of a table's columns: numbers, units, dates and categories."""

import numpy as np
import pandas
import pytest

from flray.data import features
from flray.errors import InputError
from tests.data.tables import CLEAN, FRAME, read


def test_columns_are_encoded_from_the_training_rows_alone(tmp_path):
    (tmp_path / "test.csv").write_text("ILL,dose,kind,size,same\n2,,c,,7\n10,1000,,4,8\n")
    text = "kind,dose,size,same,ill\nb,1,1,7,10\naa,,2,7,2\n,2,6,7,2.0\nAA,9,9,7,10\n"
    data = read(tmp_path, text, test="test.csv")
    assert data.columns == (
        "kind=aa",
        "kind=b",
        "kind is missing",
        "dose",
        "dose is missing",
        "size",
    )
    assert data.x_train.tolist() == [
        [0, 1, 0, 1, 0, 1],
        [1, 0, 0, 2, 1, 2],
        [0, 0, 1, 2, 0, 6],
        [1, 0, 0, 9, 0, 9],
    ]
    assert data.x_test.tolist() == [[0, 0, 0, 2, 1, 4], [0, 0, 1, 1000, 0, 4]]
    assert (data.class_names, data.y_train.tolist()) == (("2", "10"), [1, 0, 0, 1])


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y/%m/%d"])
def test_dates_are_days_in_any_spelling(form, tmp_path):
    dates = pandas.Series(pandas.to_datetime(["1970-01-02", "1970-02-20"] * 5)).dt.strftime(form)
    data = read(tmp_path, pandas.DataFrame({"on": dates, "ill": [0, 1] * 5}).to_csv(index=False))
    assert data.x_train[:, 0].tolist() == [(1, 50)[label] for label in data.y_train]


def test_times_too_fine_for_float32_stay_apart(tmp_path):
    rows = "".join(f"{1_700_000_000_000 + 7 * row},{row % 2}\n" for row in range(10))
    assert len(np.unique(read(tmp_path, "ms,ill\n" + rows).x_train)) == 8


def test_numbers_can_be_categories_and_words_missing(tmp_path):
    text = "zip,dose,ill\n" + "01,-9,0\n1,3,1\n" * 5
    data = read(tmp_path, text, categories="zip", missing=[-9])
    assert data.columns == ("zip=01", "zip=1", "dose", "dose is missing")
    frame = pandas.DataFrame({"dose": [-9, 3] * 5, "tags": [[1], []] * 5, "ill": [0, 1] * 5})
    data = read(tmp_path, frame.to_parquet(), missing=[-9], drop="tags")
    assert data.x_train.tolist() == [[3, 1 - label] for label in data.y_train]
    with pytest.raises(InputError, match="'tags' in t.csv holds lists"):
        read(tmp_path, frame.to_parquet())


def test_too_many_categories_are_refused_before_any_matrix_is_made(tmp_path, monkeypatch):
    monkeypatch.delattr("flray.data.table.matrix_of")
    rows = "".join(f"note {row},{row % 2}\n" for row in range(2 * features.MOST_CATEGORIES))
    with pytest.raises(InputError, match="'note' has 2,000 distinct values.*data.text"):
        read(tmp_path, "note,ill\n" + rows)


@pytest.mark.parametrize("late", ["1,500", "1.500"])
def test_a_late_number_that_has_two_readings_is_refused(late, tmp_path):
    rows = "".join(f"{row};{row % 2}\n" for row in range(1200))
    with pytest.raises(InputError, match="decimals or thousands"):
        read(tmp_path, f"x;ill\n{rows}{late};0\n")


def test_feet_and_inches_are_no_number(tmp_path):
    data = read(tmp_path, "height,ill\n" + "5'9,0\n5'11,1\n" * 5)
    assert data.columns == ("height=5'11", "height=5'9")


def test_no_class_and_no_numbers_get_lost(tmp_path):
    rows = "".join(
        f"{row / 2 if row < 20 else 'unknown'},{row % 7},{row % 3}\n" for row in range(600)
    )
    with pytest.raises(InputError, match="missing: has '0', which looks like a class"):
        read(tmp_path, "dose,x,ill\n" + rows, missing=[0])
    with pytest.raises(InputError, match="'dose' in t.csv holds numbers, but row 22 has 'unknown'"):
        read(tmp_path, "dose,x,ill\n" + rows, missing={"x": 0})
    data = read(tmp_path, "dose,x,ill\n" + rows, missing={"X": 0, "dose": ["unknown"]})
    assert data.class_names == ("0", "1", "2")
    assert data.columns == ("dose", "dose is missing", "x", "x is missing")


def column_of(folder, cells, **keys):
    """As inputs, in the order of `cells`."""
    frame = pandas.DataFrame({"x": cells, "ill": [0, 1] * (len(cells) // 2)})
    frame.to_csv(folder / "test.csv", index=False)
    keys |= {"test": "test.csv", "equal_rows": "independent"}
    return read(folder, frame.to_csv(index=False), **keys).x_test


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["¥120", "¥1,500"], [120, 1500]),
        (["₹1,23,456.50", "-₹2"], [123456.5, -2]),
        (["12,5 €", "1.200 €"], [12.5, 1200]),
        (["R$ 3", "4"], [3, 4]),
        (["CHF 1'200.50", "CHF -3"], [1200.5, -3]),
        (["$5.25", "($2.50)"], [5.25, -2.5]),
        (["55 kg", "60.5KG"], [55, 60.5]),
        (["1 year", "36 years"], [1, 36]),
        (["-3 °C", "0"], [-3, 0]),
        (["80 m²", "95 m2"], [80, 95]),
        (["5.5 mg/dL", "7 mg/dl"], [5.5, 7]),
        (["SEK 12", "SEK 7"], [12, 7]),
        (["5 किलो", "7 किलो"], [5, 7]),
        (["12%", "7.5 %"], [12, 7.5]),
        (["1970-02", "1971-01"], [31, 365]),
        (["Feb 1970", "Jan 1971"], [31, 365]),
        (["02/1970", "01/1971"], [31, 365]),
        (["1970Q2", "1971-Q1"], [90, 365]),
        (["06:00", "6:00 PM"], [0.25, 0.75]),
        (["13/01/70", "01/02/70"], [12, 31]),
    ],
)
def test_a_number_with_a_unit_is_one_input(cells, values, tmp_path):
    assert column_of(tmp_path, cells).tolist() == [[value] for value in values]


@pytest.mark.parametrize(
    ("usual", "other"),
    [("{} kg", "7 lb"), ("${}", "€7"), ("{} mW", "7 MW"), ("{}k", "700"), ("{}%", "0.07")],
)
def test_different_units_are_never_merged(usual, other, tmp_path):
    cells = [usual.format(n) for n in range(2, 17)] + [other]
    with pytest.raises(InputError, match=f"row 17 has '{other}'. Write all in one unit"):
        column_of(tmp_path, cells)
    assert column_of(tmp_path, cells[-2:]).shape == (2, 2)


@pytest.mark.parametrize(
    "form", ["V{n}", "site {n}", "{n}{letter}", "{n}th", "{n} {letter} St", "20{n}-9{n}"]
)
def test_codes_with_digits_stay_categories(form, tmp_path):
    cells = [form.format(n=n, letter="ABCDEF"[n % 6]) for n in range(10, 28)]
    assert column_of(tmp_path, cells).shape == (18, 18)


def test_na_beside_other_codes_is_a_class_a_category_a_client_and_a_group(tmp_path):
    rng = np.random.default_rng(0)
    codes = {name: rng.choice(["EU", "NA", "AS"], 200) for name in ("ill", "site", "from")}
    text = FRAME.assign(**codes).to_csv(index=False)
    data = read(tmp_path, text, client="site")
    assert data.class_names == data.clients.names == ("AS", "EU", "NA")
    assert data.columns[-3:] == ("from=as", "from=eu", "from=na")
    assert len(set(read(tmp_path, text, group="from").ties)) == 2
    text = text.replace("EU", "Europe").replace("AS", "Asia")
    with pytest.raises(InputError, match="often has 'NA'"):
        read(tmp_path, text)
    assert read(tmp_path, text, categories="ill").class_names == ("Asia", "Europe", "NA")
    assert read(tmp_path, text, missing="NA").class_names == ("Asia", "Europe")


def test_fractions_as_labels_are_the_same_under_either_decimal_mark(tmp_path):
    data = read(tmp_path, "x;ill\n" + "0,5;10,125\n1,5;2,125\n" * 5)
    assert data.class_names == ("2.125", "10.125")


def test_other_names_for_the_classes_make_other_data(tmp_path):
    renamed = CLEAN.replace(",yes\n", ",sick\n")
    first, second = read(tmp_path, CLEAN), read(tmp_path, renamed)
    assert np.array_equal(first.y_train, second.y_train)
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize(
    "form",
    ["{} x10^9/L", "{} mL/min/1.73m2", "{} cmH2O", "{} m/s²", "ILS {}", "﷼{}", "Rs {}/-", "٠{}"],
)
def test_units_with_digits_and_other_currencies_are_numbers(form, tmp_path):
    rows = [(7 * n % 50, n % 2) for n in range(100)]
    clean, data = (
        read(tmp_path, "m,ill\n" + "".join(f"{each.format(m)},{y}\n" for m, y in rows))
        for each in ("{}", form)
    )
    assert data.fingerprint == clean.fingerprint


@pytest.mark.parametrize("forms", [("{}A", "{}B"), ("{}x2", "{}x3"), ("{} am", "{} pm")])
def test_numbered_codes_stay_categories(forms, tmp_path):
    cells = [form.format(n) for n in range(1, 13) for form in forms] * 10
    rows = (f"{cell},{at / 7},{at % 2}\n" for at, cell in enumerate(cells))
    assert len(read(tmp_path, "c,x,ill\n" + "".join(rows)).recipe["c"]["categories"]) == 24
