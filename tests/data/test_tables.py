"""Tables as people save them."""

import io
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas
import pytest

from flray.data.names import spelling
from flray.data.quantities import number_in
from flray.errors import InputError
from tests.data.samples import loaded
from tests.data.tables import BODY, CLEAN, FRAME, HEADER, LINES, read


def grouped(thousands, decimal, **options):
    marks = str.maketrans(",.", thousands + decimal)
    written = FRAME["blood level"].map(lambda x: f"{x:,.2f}".translate(marks), na_action="ignore")
    return FRAME.assign(**{"blood level": written}).to_csv(index=False, **options)


SAVED = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "quoted tabs": FRAME.to_csv(index=False, sep="\t", quoting=1),
    "bars": FRAME.to_csv(index=False, sep="|"),
    "thousands": grouped(",", "."),
    "german thousands": grouped(".", ",", sep=";"),
    "french thousands": grouped("\u202f", ",", sep=";"),
    "spaced thousands": grouped(" ", ",", sep=";"),
    "swiss thousands": grouped("'", ".", sep=";"),
    "a mark and windows lines": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "a title": 'Who is "ill\n\nExported,2024,,,\nill,or not\n' + CLEAN,
    "excel's hint": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "empty rows": "\n" + HEADER + ",,,,\n" + BODY.replace("\n", "\n  \n\n", 3) + ",,,,\n\n",
    "a shouted header": " SITE ,Age,Blood_Level,SMOKES,Ill\n" + BODY,
    "a note and a total": CLEAN + "Total,11000,3.5,,200\nSource: the registry\n",
    "two files joined": HEADER + "".join(LINES[:50]) + HEADER + "".join(LINES[50:]),
    "row numbers": FRAME.to_csv(),
    "closing separators": CLEAN.replace("\n", ",\n"),
    "other words for nothing": FRAME.to_csv(index=False, na_rep="?"),
    "words in another case": HEADER + BODY.replace("never", "Never ", 9).replace("yes", "YES", 5),
    "spaces after commas": re.sub(r",(?! h)", ", ", CLEAN),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_is_the_clean_one(form, tmp_path):
    clean, found = (read(tmp_path, text, client="site") for text in (CLEAN, SAVED[form]))
    if form == "a shouted header":
        assert list(map(spelling, found.columns)) == list(map(spelling, clean.columns))
        found = replace(found, columns=clean.columns, recipe=clean.recipe)
    assert (found.fingerprint, found.class_names) == (clean.fingerprint, ("no", "yes"))


def test_parquet_another_encoding_and_no_header_are_the_clean_file_too(tmp_path):
    clean, parquet = read(tmp_path, CLEAN, client="site"), io.BytesIO()
    FRAME.astype({"smokes": "category", "age": "Int32"}).set_index("site").to_parquet(parquet)
    for content, keys in [
        (parquet.getvalue(), {}),
        (CLEAN.encode("utf-16"), {"encoding": "UTF16"}),
        (BODY, {"columns": list(FRAME)}),
        (CLEAN, {"columns": list(FRAME)}),
    ]:
        assert read(tmp_path, content, client="site", **keys).fingerprint == clean.fingerprint


@pytest.mark.parametrize("keys", [{}, {"columns": ["x", "note", "ill"]}])
def test_a_label_may_be_its_columns_name_or_a_minus(keys, tmp_path):
    rows = "".join(f"{row},a,{('ill', '-', '+')[row % 3]}\n" for row in range(15))
    data = read(tmp_path, "x,,ill\n" * (not keys) + rows, **keys)
    assert (data.class_names, len(data.y_train), len(data.y_test)) == (("+", "-", "ill"), 12, 3)


def test_a_late_word_does_not_split_a_long_columns_reading(tmp_path):
    header, rest = ";".join(f"c{n}" for n in range(600)), ";" * 600
    rows = [f"{('1,125', '0,5')[row % 2]}{rest}{row % 2}\n" for row in range(1100)]
    data = read(tmp_path, f"{header};ill\n{''.join(rows)}0,5 %{rest}1\n", keep="c0")
    assert data.x_train[:, 0].tolist() == [(1.125, 0.5)[label] for label in data.y_train]


def test_a_long_run_of_spaces_is_passed_once():
    gap = " " * 130_000
    assert number_in(f"12{gap}%", ".") == 12
    assert np.isnan(number_in(f"12{gap}!", "."))


def test_quotes_in_a_file_with_tabs_swallow_no_line(tmp_path):
    texts = ['" an open quote', "plain", 'a closing one "', '"so" good'] * 3
    lines = "".join(f"{text}\t{row % 2}\n" for row, text in enumerate(texts))
    for count in (12, 3):  # the first three alone are valid CSV, of one row
        (tmp_path / "test.tsv").write_text("".join(lines.splitlines(True)[:count]))
        keys = {"columns": ["s", "ill"], "text": "s", "test": "test.tsv"}
        assert read(tmp_path, lines, **keys).texts[:2] == (texts, texts[:count])


NUMBERS = "x,y,ill\n" + "".join(f"{row}.5,{row % 3},{row % 2}\n" for row in range(30))


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (CLEAN, {"target": "il"}, "target: t.csv has no column 'il'. Did you mean 'ill'?"),
        (CLEAN, {"drop": ["bloodlevels"]}, "drop: .* Did you mean 'blood level'?"),
        (CLEAN, {"client": "ill"}, "client: is 'ill', which data.target is too"),
        (BODY, {}, "name the columns in data.columns"),
        (BODY, {"columns": ["a", "ill"]}, "data.columns has 2 names, but .* have 5 cells"),
        (CLEAN.encode("utf-16"), {"encoding": "utf-8"}, "is not utf-8 text.*data.encoding"),
        (NUMBERS + "1\0,1,1\n", {}, "NUL byte"),
        (b"PK\x03\x04...", {}, "truncated or damaged"),
        (b"PAR1...", {}, "truncated or damaged"),
        ("\n\n", {}, "is empty"),
        ("x,ill\n", {}, "no row with a label"),
        ("x ill\n1 0\n", {}, "Set data.separator"),
        ("x,x,ill\n1,2,0\n", {}, "has 2 columns 'x', whose values differ"),
        (NUMBERS + "1,1\n", {}, "line 32: 2 cells in place of 3"),
        (NUMBERS + "1,2,3,1\n", {}, "line 32: 4 cells in place of 3"),
        (NUMBERS + '"1,2,1\n1,2,1\n', {}, "line 32: unexpected end of data"),
        (NUMBERS + "about 4,1,1\n", {}, "'x' in t.csv holds numbers, but row 32 has 'about 4'"),
        (NUMBERS + '"4,5",1,1\n', {}, "row 32 has '4,5'. Write all decimals in one way"),
        (NUMBERS + "inf,1,1\n", {}, "row 32, is infinite"),
        (NUMBERS + "1,1,#REF!\n", {}, "'ill' holds numbers, but also '#REF!'"),
        (NUMBERS, {"target": "x"}, "look like amounts. Set `task: regression`"),
        (NUMBERS, {"drop": ["x", "y"]}, "no column left"),
        (NUMBERS + "1,,1\n", {"client": "y"}, "client: row 32 of t.csv names none"),
        ("x;ill\n1.234;0\n987;1\n", {}, "'1.234' may have decimals or thousands"),
        ("on,ill\n" + "01/02/2024,0\n03/04/2024,1\n" * 5, {}, "dates such as '01/02/2024'"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_is_named(content, keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, **keys)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("x,y,ill\n1,1,7\n1,1,7\n", "has the label '7', which t.csv lacks"),
        ("x,ill\n1,1\n", "test.csv has no column 'y'"),
        ("x,y,ill\nlow,1,1\n", "has words in 'x'"),
    ],
)
def test_a_test_file_must_match(test, message, tmp_path):
    (tmp_path / "test.csv").write_text(test)
    with pytest.raises(InputError, match=message):
        read(tmp_path, NUMBERS, test="test.csv")


def test_lost_rows_are_warned_of_by_their_label(tmp_path, caplog):
    read(tmp_path, CLEAN)
    assert caplog.messages == []
    read(tmp_path, CLEAN + "NA,40,1.5,never,\n007,41,1.5,never,NA\n")
    assert re.search("left out 2 of its rows, first row 202.*'NA'", caplog.text)


@pytest.mark.parametrize(
    ("train", "test", "keys", "inputs"),
    [
        (["V10", "01", "1"], "01", {}, [1, 0, 0]),
        (["0.5", "1.0", "3+"], "1", {}, [0, 1, 0]),
        (["1", "2", "3"], "2.0", {"categories": "x"}, [0, 1, 0]),
        (["1.234,5", "2,5", "7"], "1.234", {}, [1234]),
        (["1.234,5", "2,5", "7"], "1,125", {}, [1.125]),
    ],
)
def test_a_test_file_is_read_as_the_training_file_is(train, test, keys, inputs, tmp_path):
    (tmp_path / "test.tsv").write_text(f"x\till\n{test}\t0\n{test}\t1\n")
    rows = "".join(f"{value}\t{label}\n" for value in train for label in (0, 1))
    data = read(tmp_path, "x\till\n" + rows, test="test.tsv", **keys)
    assert data.x_test.tolist() == [inputs] * 2


WESTERN = FRAME.rename(columns={"age": "âge", "smokes": "Größe"}).assign(
    site=["São Paulo", "Coruña", "Århus", "“Œuf” – €"] * 50,
    ill=FRAME["ill"].map({"yes": "sí", "no": "não"}),
)


def saved(folder, name, **keys):
    return loaded({"name": "csv", "path": folder / name, "target": "ill"} | keys)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t.csv", {"encoding": "cp1252"}),
        ("t.csv", {"encoding": "cp1252", "sep": ";", "decimal": ","}),
        ("t.txt", {"encoding": "utf-16", "sep": "\t"}),
        ("t.csv.gz", {}),
        ("t.csv.gz", {"encoding": "cp1252"}),
        ("t.csv.zip", {}),
        ("t.xlsx", {}),
        ("t.xlsx", {"startrow": 3, "startcol": 1}),
    ],
)
def test_other_encodings_packed_files_and_workbooks_are_the_clean_file(name, options, tmp_path):
    clean = read(tmp_path, WESTERN.to_csv(index=False), client="site")
    save = WESTERN.to_excel if name.endswith("xlsx") else WESTERN.to_csv
    save(tmp_path / name, index=False, **options)
    data = saved(tmp_path, name, client="site")
    assert (data.fingerprint, data.class_names) == (clean.fingerprint, ("não", "sí"))


def test_utf8_that_is_full_of_symbols_stays_utf8(tmp_path):
    data = read(tmp_path, "€,ill\n" + "€1,≤5\n£2,≥6\n" * 5)
    assert (data.columns, data.class_names) == (("€=£2", "€=€1"), ("≤5", "≥6"))


def test_a_workbooks_sheet_is_the_one_with_the_target(tmp_path):
    frame = pandas.DataFrame({"x": [1.125, 2.375] * 5, "price": ["1,5 €", "2 €"] * 5})
    frame = frame.assign(on=pandas.to_datetime(["1970-01-02", "1970-02-01"] * 5), ill=[0, 1] * 5)
    for copies in (1, 2):
        with pandas.ExcelWriter(tmp_path / "t.xlsx") as book:
            frame[["x", "on"]].to_excel(book, sheet_name="Notes")
            for year in range(2020, 2020 + copies):
                frame.to_excel(book, sheet_name=str(year), index=False)
        data = saved(tmp_path, "t.xlsx", **{"sheet": 2021} if copies > 1 else {})
        assert data.x_train.tolist() == [[[1.125, 1.5, 1], [2.375, 2, 31]][y] for y in data.y_train]
    with pytest.raises(InputError, match="sheets 2020, 2021. Name one in data.sheet"):
        saved(tmp_path, "t.xlsx")


@pytest.mark.parametrize("name", ["t.csv.gz", "t.xlsx", "t.parquet"])
def test_the_limit_on_size_holds_for_what_a_file_unpacks_to(name, tmp_path, monkeypatch):
    frame = pandas.DataFrame({"x": [f"{n}{'a' * 30_000}" for n in range(20)], "ill": [0, 1] * 10})
    save = {"gz": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}
    save[name.split(".")[-1]](tmp_path / name)
    assert (tmp_path / name).stat().st_size < 100_000
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=4 * 100_000))
    with pytest.raises(InputError, match="over the limit of a quarter"):
        saved(tmp_path, name)


def test_equal_copies_of_a_column_are_read_as_one(tmp_path):
    twice = FRAME[["ill", "site", "age", "blood level", "age", "smokes", "site", "ill"]]
    found, clean = (read(tmp_path, t, client="site") for t in (twice.to_csv(index=False), CLEAN))
    assert found.fingerprint == clean.fingerprint
