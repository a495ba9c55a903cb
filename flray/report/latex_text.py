"""Escapes any text so that pdflatex compiles it with its default fonts and no further package."""

import unicodedata

from flray.escaping import one_line

LETTERS = ("ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L", "i")
TEXT = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # Braces keep these from being read as an option of the `\\` before them, or as a ligature.
    **{character: f"{{{character}}}" for character in "[]*-"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "–": "--",
    "—": "---",
    "…": r"\dots{}",
    **{"‘": "{`}", "’": "{'}", "“": "{``}", "”": "{''}"},
    **dict(zip("ßæÆœŒøØłŁı", (f"\\{name}{{}}" for name in LETTERS), strict=True)),
}
MATH = {
    **{"≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "±": r"\pm", "×": r"\times"},
    **{"÷": r"\div", "·": r"\cdot", "−": "-", "∞": r"\infty", "→": r"\to", "←": r"\gets"},
    **{"∈": r"\in", "∇": r"\nabla", "∑": r"\Sigma", "√": r"\surd", "‖": r"\|", "ℓ": r"\ell"},
    **{"°": r"^\circ", "µ": r"\mu", "ε": r"\varepsilon", "ϵ": r"\epsilon", "ο": "o"},
    **{"λ": r"\lambda", "Λ": r"\Lambda", "ς": r"\varsigma"},  # Unicode spells it lamda
    **{c: f"\\{unicodedata.name(c).split()[-1].lower()}" for c in "αβγδζηθικμνξπρστυφχψω"},
    **{c: f"\\{unicodedata.name(c).split()[-1].title()}" for c in "ΓΔΘΞΠΣΥΦΨΩ"},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", (rf"\mathrm{{{c}}}" for c in "ABEZHIKMNOPTX"), strict=True)),
    **{c: f"^{digit}" for digit, c in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{c: f"_{digit}" for digit, c in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def latex(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", one_line(text))))


def _character(character: str) -> str:
    """A character that the fonts lack is written as its code point, so that labels differ."""
    if character in TEXT or character.isascii():
        return TEXT.get(character, character)
    if character in MATH:
        return rf"\ensuremath{{{{}}{MATH[character]}}}"
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{letter}}}"
    return rf"\texttt{{[U+{ord(character):04X}]}}"
