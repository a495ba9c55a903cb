import matplotlib
import pytest
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import TextPath

from flray.report.font import CUT, families


@pytest.mark.parametrize("text", ["AVAToday 97.5 ± 0.3", "жизнь é"])
def test_the_cut_font_draws_what_the_whole_one_does(text, caplog):
    assert families()[0] == CUT
    cut, whole = (
        TextPath((0, 0), text, prop=FontProperties(family=family)).vertices
        for family in (families(), "DejaVu Sans")
    )
    assert cut == pytest.approx(whole, abs=0.05)
    assert not caplog.text


def test_a_font_that_the_user_has_chosen_stays():
    with matplotlib.rc_context({"font.family": "STIXGeneral"}):
        assert families() == ["STIXGeneral"]
