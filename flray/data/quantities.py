"""Reads a column as numbers, whatever their decimal mark and unit, or as dates and times."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flray.data.words import MISSING, Words, words_in
from flray.errors import InputError

if TYPE_CHECKING:
    from pandas import Series

FEW = 10  # distinct numbers beside words are grades, such as 0, 1, 2 and 3+
MOST_UNITS = 4  # more are the letters of codes, such as the seats 12A to 12F
TRIED_FIRST = 200
SHOWING = 40  # cells; if these show no decimal mark but later ones do, the slow way reads them
OTHER = {".": ",", ",": "."}
NUMBER = {
    mark: re.compile(
        rf"[-+]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}(,\d\d)*([{other} '’]\d{{3}})+)(\{mark}\d*)?"
        r"(e[-+]?\d+)?|[-+]?inf(inity)?",
        re.A | re.I,
    )
    for mark, other in OTHER.items()
}
SIGNS = "".join(c for c in map(chr, range(0x3000)) if unicodedata.category(c) == "Sc")
CURRENCY = (
    rf"[A-Z]{{0,3}}[{SIGNS}]|%|R[sMp]\.?|[kK]r\.?|Fr\.|Kč|zł|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|"
    "NZD|HKD|SGD|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|BRL|MXN|ZAR|NGN|KES|AED|SAR|IDR|THB|PKR|"
    "ILS|VND|PHP|MYR|TWD|EGP|ARS|CLP|COP|PEN|UAH|RON|BDT|LKR|QAR|KWD|GHS|BTC|TL|KSh|Ksh|S/|ریال"
)
LETTER = r'[a-zA-Z$%"]|[^\0-\x7f\d’]'
UNIT = rf"(?!(?:st|nd|rd|th)$)(?:{LETTER})(?:{LETTER}|[\d/.^ ]){{0,24}}"
QUANTITY = re.compile(
    rf"'?(?P<sign>[-+(]?) ?(?P<before>{CURRENCY})? ?(?P<number>[-+]?[\d.,](?:[\d.,'’ ]*[\d.,])?"
    rf"(?:[eE][-+]?\d+)?|(?i:inf|infinity)$)(?P<minus>-?) ?(?P<after>/?{UNIT})?(?P<end>\)?)"
)
OTHER_DIGIT = re.compile(r"(?![0-9])\d")
NO_SCALE = re.compile(f"{CURRENCY}|", re.I)
"""Matches the units that people leave off some cells of a column."""
DAYS = (
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{4}[-/.]\d{1,2}[-/.]\d",
    r"\d{1,2}[- ][a-z]{3,9}[- ]\d{2,4}",
    r"[a-z]{3,9} \d{1,2},? \d{4}",
)
MONTH = r"(0?[1-9]|1[0-2]|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})"
MONTHS = rf"(19|20)\d\d([-/]{MONTH}|[- ]?q[1-4])|{MONTH}[-/ ](19|20)\d\d"
SHORT_YEAR = re.compile(r"^(\d\d?(?:[/.]\d\d?[/.]|[- ][A-Za-z]+[- ]))(?=\d\d\b)")
"""pandas reads 40 to 68 as years to come, which they seldom are."""
TIME = re.compile(r"\d{1,2}:[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]m)?", re.I)
DATE = re.compile(rf"({'|'.join(DAYS)})(,?[ t]\d.*)?|(?P<month>{MONTHS})|{TIME.pattern}", re.I)


class Numbers(NamedTuple):
    readings: dict[str, np.ndarray]
    """The values under each decimal mark that fits, with NaN where one is missing. The mark is
    empty if it makes no difference."""
    unit: str = ""
    doubtful: str = ""
    """A cell that has two readings."""


def number_in(text: str, decimal: str) -> float:
    """The number in the text without its unit, or NaN if there is none."""
    return _value(_parts(text)[0], decimal)


def unit_in(text: str) -> str:
    return _parts(text)[1]


def _parts(text: str) -> tuple[str, str]:
    """The signed number and its unit, or two empty strings."""
    plain = " ".join(unicodedata.normalize("NFKC", text).replace("\u2212", "-").split())
    plain = plain.removesuffix("/-")  # as rupees are written
    found = QUANTITY.fullmatch(OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), plain))
    if not found or (found["sign"] == "(") != bool(found["end"]):
        return "", ""
    sign = "-" if found["end"] else found["sign"] + found["minus"]  # as accountants write it
    after = re.sub(r"(?<=\w\w)s?\.?$", "", found["after"] or "")
    after = after if re.fullmatch("M[A-Zg]?", after) else after.lower()  # mega is not milli
    return sign + found["number"], (found["before"] or "").lower() + after


def _value(number: str, decimal: str) -> float:
    if not NUMBER[decimal].fullmatch(number):
        return np.nan
    return float(re.sub(f"[{OTHER[decimal]} '’]", "", number).replace(decimal, "."))


def numbers_in(column: "Series", where: str, marks: str, missing: Sequence[str]) -> Numbers | None:
    """Reads a column as numbers, or None if it is words. `marks` are the possible decimals."""
    if column.dtype.kind == "M":
        return Numbers({"": _days(column)}, "days")
    if column.dtype.kind in "iuf":
        return Numbers({"": column.to_numpy(np.float64, na_value=np.nan)})
    if plain := _plain(column, marks, [*MISSING, *missing, ""]):
        return plain
    words = words_in(column).without([*MISSING, *missing])
    spaced = words.names[:: len(words.names) // TRIED_FIRST + 1]
    if 2 * sum(bool(DATE.fullmatch(name)) for name in spaced) > len(spaced):
        found = _dates(words, column, where)
    elif not spaced or any(_parts(name)[0] for name in spaced):
        found = _written(words, column, where, marks)
    else:
        return None
    return found and found._replace(
        readings={mark: np.r_[each, np.nan][words.codes] for mark, each in found.readings.items()}
    )


def _plain(column: "Series", marks: str, missing: Sequence[str]) -> Numbers | None:
    """Reads bare numbers quickly, if the first few show the decimal mark or have none."""
    import pyarrow
    from pyarrow import compute

    with suppress(pyarrow.ArrowException):
        cells = pyarrow.array(column).cast("string")
        first = {cell.strip() for cell in cells[:SHOWING].drop_null().to_pylist()} - {*missing}
        fitting = [mark for mark in marks if all(map(NUMBER[mark].fullmatch, first))]
        if not fitting or (fitting == [","] and column.str.contains(".", regex=False).any()):
            return None
        cells = compute.replace_substring(cells, ",", ".") if fitting == [","] else cells
        mark = fitting[0] if len(fitting) == 1 else ""
        kind = "float64" if mark else "int64"
        try:
            numbers = cells.cast(kind)
        except pyarrow.ArrowInvalid:
            cells = compute.ascii_trim_whitespace(cells)
            is_missing = compute.is_in(cells, pyarrow.array(missing))
            numbers = compute.if_else(is_missing, None, cells).cast(kind)
        numbers = numbers.cast("float64", safe=False)
        return Numbers({mark: numbers.to_numpy(zero_copy_only=False)})
    return None


def _written(words: Words, column: "Series", where: str, marks: str) -> Numbers | None:
    """Parses each distinct word. Raises if a column of numbers has a few stray words."""
    parts = list(map(_parts, words.names))
    units = Counter(unit for number, unit in parts if number)
    # As in `12 High Street`, `3x4`, the school class `7B` and `3 pm`.
    are_names = sum(bool(re.search(r" |(?<![mt^])\d", unit)) for unit in units) > 1
    are_names |= units.keys() >= {"a", "b"} or units.keys() == {"am", "pm"}
    if are_names or sum(not NO_SCALE.fullmatch(unit) for unit in units) > MOST_UNITS:
        parts = [("", "") if unit else (number, unit) for number, unit in parts]
    every = {mark: np.array([_value(number, mark) for number, _ in parts]) for mark in OTHER}
    fitting = {mark: every[mark] for mark in marks if not np.isnan(every[mark]).any()}
    numbers = every[min(marks, key=lambda mark: np.isnan(every[mark]).sum())]
    is_stray, fix = np.isnan(numbers), "Correct it, list it in data.missing"
    if fitting:
        unit = max(filter(None, units), key=units.__getitem__, default="")
        # A bare number may lack its currency sign, but might be grams or a share of 1.
        own = np.array([each for _, each in parts], object)
        are_shares = unit == "%" and (abs(numbers[own == ""]) <= 1).all()
        may_be_bare = (numbers == 0) | bool(NO_SCALE.fullmatch(unit) and not are_shares)
        if not (is_stray := (own != unit) & ~((own == "") & may_be_bare)).any():
            differ = np.flatnonzero(every["."] != every[","])
            if len(fitting) == 1 or not len(differ):
                return Numbers(fitting if len(differ) else {"": numbers}, unit)
            return Numbers(fitting, unit, words.names[differ[0]])
        where, fix = f"{where} holds numbers in {unit}", "Write all in one unit"
    else:
        where = f"{where} holds numbers"
        if not np.isnan(np.fmax(*every.values())).any():
            fix = "Write all decimals in one way, or set data.decimal"
            raise _stray(words, is_stray, column, where, fix)
    are_words = is_stray.sum() > 3 and is_stray[words.codes[words.codes >= 0]].mean() >= 0.9
    if np.count_nonzero(~np.isnan(numbers)) <= FEW or (are_words and not fitting):
        return None
    raise _stray(words, is_stray, column, where, fix)


def _stray(
    words: Words, is_stray: np.ndarray, column: "Series", where: str, fix: str
) -> InputError:
    place = np.r_[is_stray, False][words.codes].argmax()
    return InputError(
        f"{where}, but row {column.index[place]} has '{words.names[words.codes[place]][:40]}'. "
        f"{fix}, or list the column in data.categories or data.drop."
    )


def _dates(words: Words, column: "Series", where: str) -> Numbers | None:
    """Parses each distinct word as days since 1970, or since midnight for a time of day."""
    import pandas
    from pandas.tseries.api import guess_datetime_format

    found = list(map(DATE.fullmatch, words.names))
    if (is_stray := np.array([each is None for each in found])).any():
        if (~is_stray).sum() <= FEW or is_stray.sum() > FEW:
            return None
        fix = "Correct it, list it in data.missing"
        raise _stray(words, is_stray, column, f"{where} holds dates", fix)
    names, first = pandas.Series(words.names), words.names[0]
    with warnings.catch_warnings(action="ignore"):
        if are_times := all(map(TIME.fullmatch, words.names)):
            names, forms = "1970-01-01 " + names, ["mixed"]
        elif all(each and each["month"] for each in found):
            forms = ["mixed"]
        elif re.match(r"\d{4}-", first):
            forms = ["ISO8601"]
        else:
            whole = SHORT_YEAR.sub(r"\g<1>20", first)
            guessed = (guess_datetime_format(whole, dayfirst=each) for each in (False, True))
            forms = [form for form in guessed if form and not re.match(r"%Y.%d", form)]
            forms = forms if whole == first else [form.replace("%Y", "%y") for form in forms]
        read = [pandas.to_datetime(names, format=f, errors="coerce", utc=True) for f in forms]
    fitting = [_days(dates) for dates in read if dates.notna().all()]
    is_century_open = fitting and SHORT_YEAR.match(first) and fitting[0].max() > 70 * 365
    if fitting and np.array_equal(fitting[0], fitting[-1]) and not is_century_open:
        return Numbers({"": fitting[0]}, "days")
    if are_times:
        return None
    raise InputError(
        f"{where} holds dates such as '{first}', which cannot all be read in just one way. Write "
        "them as 2024-01-31, or list the column in data.drop or data.categories."
    )


def _days(dates: "Series") -> np.ndarray:
    moments = (dates.dt.tz_convert(None) if dates.dt.tz else dates).to_numpy()
    return (moments - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
