"""Names of splits, arrays and columns, in any spelling: `Training`, `val_labels`, `testX`."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches

MOST_LISTED = 30
SPLITS = {
    "train": "training|train|trn",
    "test": "testing|test|tst",
    "val": "validation|validate|valid|val|dev",
}
AMOUNT_NAME = re.compile(
    "age|amount|cost|count|days|duration|height|hours|income|minutes|percent|points|price|quantity|"
    "revenue|salary|sales|score|temperature|total|wage|weight|years?"
)
ROLES = {
    "x": "x|images?|imgs?|data|features?|inputs?|samples?",
    "y": "y|labels?|targets?|lbls?|class(?:es)?",
}
FILLER = "(?:seg|set|data|dataset|images?|imgs?|split)?"


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def split_of(folder: str) -> str | None:
    """`train`, `test` or `val`, if the folder is named as one."""
    patterns = {split: f"{FILLER}(?:{words}){FILLER}" for split, words in SPLITS.items()}
    return next((s for s, p in patterns.items() if re.fullmatch(p, _letters(folder))), None)


def split_within(folder: str) -> str | None:
    """As `split_of`, but among other words, as in `Final_Training` and `val2017`."""
    found = {split_of(word) for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", folder)} - {
        None
    }
    return split_of(folder) or (found.pop() if len(found) == 1 else None)


def array_of(name: str) -> str | None:
    """The array that this name means: `x_train`, `y_val` and so on, or just `x` or `y`."""
    for role, roles in ROLES.items():
        if re.fullmatch(roles, _letters(name)):
            return role
        for split, words in SPLITS.items():
            pattern = f"(?:{roles})(?:{words})|(?:{words})(?:set)?(?:{roles})"
            if re.fullmatch(pattern, _letters(name)):
                return f"{role}_{split}"
    return None


def spelling(column: str) -> str:
    """Gives `Heart Rate` and `heart_rate` one spelling."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", column).casefold())


def words_of_name(column: str) -> list[str]:
    """Splits `PatientID`, `patient_id` or `Patient id` into `patient` and `id`."""
    apart = re.sub(r"(?<=[a-z\u3040-\ud7af])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", column)
    return re.findall(r"[^\W\d_]+|\d+|#", apart.casefold())


def nearest(name: str, choices: Sequence[str]) -> str:
    """A sentence that suggests the closest of `choices`, or else lists them."""
    by_spelling = {spelling(choice): choice for choice in choices}
    if close := get_close_matches(spelling(name), by_spelling, n=1):
        return f"Did you mean '{by_spelling[close[0]]}'?"
    listed = ", ".join(choice[:40] for choice in choices[:MOST_LISTED] if choice)
    return f"There are: {listed}{', ...' * (len(choices) > MOST_LISTED)}."
