"""Escapes a user's text for Markdown, CSV and file names. Jinja2 does it for the HTML page."""

import csv
import io
import re
from collections.abc import Iterable

NUMBER = re.compile(r"-\d+(\.\d+)?(e[-+]?\d+)?")
LONGEST_SLUG = 50


def one_line(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in text)


def markdown(text: str) -> str:
    # An underscore inside a word is no emphasis, and `model_flip` should stay legible as it is.
    return re.sub(r"[\\`*\[\]<>|$#&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def spreadsheet(text: str) -> str:
    """The text with an apostrophe before anything that a spreadsheet would run as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(text)
    return "'" * is_formula + one_line(text)


def as_csv(head: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    lines = ([spreadsheet(v) if isinstance(v, str) else v for v in row] for row in [head, *rows])
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


def slug(text: str) -> str:
    """The text as a file's name: letters, digits, dashes, underscores and a number's dot."""
    words = re.findall(r"(?:\w|(?<=\d)\.(?=\d))+", text)
    return "-".join(words)[:LONGEST_SLUG].rstrip("-.")
