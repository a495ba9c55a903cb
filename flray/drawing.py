"""What the pictures of a cell share. matplotlib is slow to import, so it is loaded on first use."""

import io
import warnings
from typing import TYPE_CHECKING

from flray.escaping import one_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LONGEST_LABEL = 24


def new_figure() -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(7, 5.5))


def png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about letters that the font lacks
        figure.savefig(buffer, format="png", dpi=90)
    return buffer.getvalue()


def short_label(name: str) -> str:
    """The name without its middle, since long names often differ only at their ends."""
    name, half = one_line(name), LONGEST_LABEL // 2
    return name if len(name) <= LONGEST_LABEL else f"{name[:half]}…{name[1 - half :]}"
