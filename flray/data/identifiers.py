"""Finds columns that would inflate a score: ids of rows or people, and the target."""

import re
from collections.abc import Mapping

import numpy as np

from flray.data.features import MOST_CATEGORIES
from flray.data.names import AMOUNT_NAME, words_of_name
from flray.data.quantities import number_in
from flray.data.words import ABSENT, Words, category_of

LEAST_ROWS = 20  # among fewer, a column may look like any of these by chance
TRIED_FIRST = 2000
MOST_SPELLINGS = 5  # of one class, with an empty cell
NEARLY_ALL = 0.9
LEAST_REPEATS = 0.01  # of all rows; fewer cannot move a score by more
PERSON = (
    "patient|pat|pt|person|people|participant|individual|respondent|volunteer|subject|subj|user|"
    "customer|cust|client|member|subscriber|employee|emp|worker|student|pupil|learner|child|donor|"
    "speaker|author|writer|reviewer|annotator|driver|player|athlete|borrower|applicant|visitor|"
    "buyer|owner|household|hh|family|account|acct|card|device|machine|sensor|meter|vehicle|engine|"
    "animal|mouse|rat|cow|case|session|paciente|cliente|usuario|kunden?|utilisateur|"
    "beneficiary|rater|proband|teilnehmer|paziente|пациент|患者|用户|客户|환자"
)
KEY = "id|ids|uid|uuid|guid|identifier|key|no|nr|nbr|num|number|code|ref|hash|idx|index|#"
PERSONS_ID = re.compile(
    rf"(.* )?({PERSON})s? ?({KEY}|name)( \d+| hash)?|(id|no|nr|cod) ?({PERSON})"
    r"|(.* )?(mrn|ssn|imei|usubjid|pid|e ?mail( address)?|(mac|ip) address)"
    rf"|(nhs|medical record|social security|phone) ({KEY})"
)
ANY_ID = re.compile(r"(.* )?(id|uid|uuid|guid|identifier)|id .*")
ROW_NUMBER = re.compile(
    r"unnamed \d+|level 0|index|idx|(row|record|line|serial|s|sr|sl) ?(id|no|num|number|names?)|row"
)
KEYED = re.compile(rf"(.* )?({KEY})|({KEY}) \d+|order|invoice|transaction|seqn?")
LOOSELY_KEYED = re.compile(rf"{KEYED.pattern}|.*id|(.* )?name( .*)?|phone")
CODE = re.compile(r"[^\W\d_]+[-_ ]?\d{2,}|(?=.*[a-f])(?=.*\d)[\da-f-]{8,}", re.IGNORECASE)
MEASURE = re.compile(
    f"{AMOUNT_NAME.pattern}|day|week|month|hour|minute|seconds?|temp|dose|depth|distance|length|"
    "width|size|area|mass|volume|speed|pressure|frequency|wavelength|altitude|mileage|balance"
)
KIND = re.compile(
    r"\b(type|category|class|kind|status|source|group|level|product|item|sku|model|brand|store|shop|"
    r"zip|postal|post|area|region|city|county|state|country|district|location|zone|site|department|"
    r"dept|channel|campaign|plan|language|genre|currency|day|week|month|year|time|diagnosis)\b"
)
ALSO_A_KIND = re.compile("subject|device|family|machine|sensor|engine|vehicle|animal|card|case")
ALSO_A_MEASURE = re.compile("pt|people|family|child|account|card|sensor|meter|engine|case")


def _plain(name: str) -> str:
    return " ".join(words_of_name(name))


def may_name_people(name: str) -> bool:
    """Whether the name suggests ids of people, or of devices, households and the like."""
    plain = _plain(name)
    is_some_id = ANY_ID.fullmatch(plain) and not (KIND.search(plain) or ROW_NUMBER.fullmatch(plain))
    return bool(is_some_id or PERSONS_ID.fullmatch(plain) or re.fullmatch(PERSON, plain))


def names_people(name: str, column: Words) -> bool:
    """Whether its values are such ids too: `student` may hold yes and no, `subject` Maths."""
    plain, count = _plain(name), len(column.names)
    if PERSONS_ID.fullmatch(plain) or plain in ("id", "uid", "uuid"):
        return count > 2
    if ANY_ID.fullmatch(plain):  # of what is unknown, so only many small groups count
        return count >= max(LEAST_ROWS, len(column.codes) / 50)
    if count < 10 or _has_fractions(column):
        return False
    if ALSO_A_MEASURE.fullmatch(plain) and not np.isnan(number_in(column.names[0], ".")):
        adjoining = np.count_nonzero(np.diff(column.codes) == 0)  # as the rows of an id do
        return bool(adjoining > (len(column.codes) - count) / 2)
    are_numbered = all(re.search(r"\d", value) for value in column.names)
    return are_numbered or not ALSO_A_KIND.fullmatch(plain)


def may_be_a_key(name: str, first_cell: str) -> bool:
    """Whether it may be any kind of key, such as `policy_number` or codes like `P017`."""
    plain = _plain(name)
    is_keyed = LOOSELY_KEYED.fullmatch(plain) or ALSO_A_MEASURE.fullmatch(plain)
    is_other = KIND.search(plain) or _is_a_measure(plain)
    return bool(is_keyed or CODE.fullmatch(first_cell)) and not is_other


def acts_as_people(column: Words, labels: np.ndarray) -> bool:
    """Whether a key acts as a person's id: it has many small groups, each with one label.

    A measurement that decides the label does so too, but then neighbouring values agree as well.
    """
    is_named = column.codes[: len(labels)] != ABSENT
    people, labels = column.codes[: len(labels)][is_named], labels[is_named]
    count = len(np.unique(people))
    if not max(LEAST_ROWS, len(people) / 50) <= count <= len(people) - LEAST_ROWS:
        return False
    if _has_fractions(column) or _agreement(people, labels) < NEARLY_ALL:
        return False
    if not all(map(str.isdecimal, column.names)):
        return True
    of_each = labels[np.argsort(np.array(column.names, float)[people], kind="stable")]
    return bool(np.count_nonzero(np.diff(of_each)) > max(len(np.unique(labels)), count / 10))


def _has_fractions(column: Words) -> bool:
    return any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", value) for value in column.names)


def _is_a_measure(plain: str) -> bool:
    return any(map(MEASURE.fullmatch, plain.split()))


def _agreement(people: np.ndarray, labels: np.ndarray) -> float:
    """How often two rows of a person have one label, from 0 for chance to 1 for always."""
    order = np.argsort(people, kind="stable")
    share = (np.diff(labels[order]) == 0)[np.diff(people[order]) == 0].mean()
    chance = np.square(np.bincount(labels) / len(labels)).sum()
    return float((share - chance) / (1 - chance)) if chance < 1 else 0.0


def leaks(
    people: np.ndarray,
    labels: np.ndarray,
    parts: np.ndarray,
    copies: np.ndarray | None,
    is_given: bool,
) -> bool:
    """Whether enough people would have rows on both sides of the split to move a score.

    `parts` has each row's file if the split `is_given`, and otherwise its client.
    """
    is_named = people != ABSENT
    copies = np.arange(len(people)) if copies is None else copies
    people, labels, parts, copies = (each[is_named] for each in (people, labels, parts, copies))
    parts, count = parts.astype(int), len(np.unique(people))
    in_parts = len(np.unique(people * (parts.max() + 1) + parts))
    samples = len(np.unique(people * len(is_named) + copies))  # copies stay together anyway
    if is_given:
        repeats, scored = min(in_parts, samples) - count, len(np.unique(people[parts == 1]))
    else:
        repeats, scored = samples - count, len(is_named)
    if repeats <= LEAST_REPEATS * scored:
        return False
    if not is_given and in_parts == len(np.unique(parts)):
        return False  # another name for the clients, each of which is scored on its own rows
    if in_parts < (1 - LEAST_REPEATS) * samples:
        return True
    # No part repeats an id, so each may count its own rows. Then their labels agree only by chance.
    return _agreement(people, labels) > 1 / 3


def is_row_id(name: str, column: np.ndarray | Words, has_unit: bool) -> bool:
    """Whether it counts or names the rows, which gives the class away in a sorted table."""
    plain = _plain(name)
    is_person = may_name_people(name) and not ALSO_A_MEASURE.fullmatch(plain)
    is_counter = ROW_NUMBER.fullmatch(plain) or is_person
    is_named = bool(is_counter or KEYED.fullmatch(plain))
    if isinstance(column, Words):
        # A great many sentences are refused later, with a pointer to data.text.
        count, filled = len(column.names), np.count_nonzero(column.codes != ABSENT)
        is_prose = count > MOST_CATEGORIES and all(" " in value for value in column.names[:100])
        return count >= max(LEAST_ROWS, NEARLY_ALL * filled) and (is_named or not is_prose)
    is_measured = (has_unit and not is_named) or (_is_a_measure(plain) and not is_counter)
    if is_measured or (np.nan_to_num(column[:TRIED_FIRST]) % 1).any():
        return False
    if len(values := column[~np.isnan(column)]) < LEAST_ROWS:
        return False
    steps, count = np.diff(values), len(np.unique(values))
    if is_counter and count >= LEAST_ROWS and np.isin(steps, (0, 1)).mean() > NEARLY_ALL:
        return True  # it may start again in each of the files that were joined
    span = np.ptp(values) + 1
    if is_named or count == span:
        is_copied = is_counter and count == span >= LEAST_ROWS
        return bool(is_copied or count >= NEARLY_ALL * len(values))
    is_ordered = (steps > 0).all() and (span < 10 * count or np.ptp(steps) == 0)
    return count == len(values) and bool(span < 2 * count or is_ordered)


def copies_of_target(columns: Mapping[str, np.ndarray | Words], labels: np.ndarray) -> set[str]:
    """The columns that equal the target, alone or as its one-hot code.

    A single column that marks one class may be a real input, and does not count.
    """
    found = {name for name, column in columns.items() if equals_target(column, labels)}
    marked: dict[str, int] = {}
    for name, column in columns.items() if labels.max() > 1 else ():
        values = column.codes if isinstance(column, Words) else column
        if len(np.unique(values[:TRIED_FIRST])) <= 2:
            for label in {labels[0], labels[(values == values[0]).argmin()]}:
                marked |= (
                    {name: label} if equals_target(column, (labels == label).astype(int)) else {}
                )
    return found | (marked.keys() if len({*marked.values()}) >= labels.max() else set())


def equals_target(column: np.ndarray | Words, labels: np.ndarray) -> bool:
    """Whether each class has one value and no two share it. Cells may be empty."""
    first = (column.codes if isinstance(column, Words) else column)[:TRIED_FIRST]
    if len(labels) < LEAST_ROWS or len(np.unique(first)) > MOST_SPELLINGS * (labels.max() + 1):
        return False
    values = column.respelt(category_of).codes if isinstance(column, Words) else column
    values = np.nan_to_num(values, nan=np.inf)
    is_present = values != (ABSENT if isinstance(column, Words) else np.inf)
    # Where few values are shown, some class may show one just by chance.
    least = min(LEAST_ROWS * (labels.max() + 1), len(labels) / 2)
    return _mirrors(values, labels) or (
        least < is_present.sum() < len(labels) and _mirrors(values[is_present], labels[is_present])
    )


def _mirrors(values: np.ndarray, labels: np.ndarray) -> bool:
    of_class = np.full(labels.max() + 1, np.nan)
    of_class[labels] = values
    shown = of_class[~np.isnan(of_class)]
    return bool((of_class[labels] == values).all()) and len(np.unique(shown)) == len(shown) > 1
