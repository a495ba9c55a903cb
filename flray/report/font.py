"""Makes a subset of matplotlib's font once, since embedding it whole would slow every PDF."""

import atexit
import tempfile
from functools import cache
from pathlib import Path

import matplotlib
from fontTools import subset
from fontTools.ttLib import TTFont
from matplotlib import font_manager

WHOLE, CUT = "DejaVuSans.ttf", "flray Sans"
CHARACTERS = "".join(map(chr, range(0x20, 0x7F))) + "±–−…ε"


def families() -> list[str]:
    """The subset, and the whole font for other characters. A user's own font is left alone."""
    chosen = list(matplotlib.rcParams["font.family"])
    path = Path(font_manager.findfont(font_manager.FontProperties()))
    return [_cut(path), *chosen] if path.name == WHOLE else chosen


@cache
def _cut(path: Path) -> str:
    options = subset.Options(legacy_kern=True, notdef_outline=True, glyph_names=True)
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
    cutter, folder = subset.Subsetter(options), tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    cutter.populate(text=CHARACTERS)
    with TTFont(path, recalcTimestamp=False) as font:
        cutter.subset(font)
        font.save(cut := Path(folder.name, WHOLE))
    entry = font_manager.FontEntry(fname=str(cut), name=CUT, weight=400, size="scalable")
    font_manager.fontManager.ttflist.append(entry)
    return CUT
