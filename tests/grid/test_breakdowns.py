import pytest

from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.errors import CellError
from flray.grid.breakdowns import Breakdowns
from flray.grid.cells import prepare
from tests.local import SMALL, simulation_of

PLUGINS = """
import flray
class Always(flray.Rule):
    def aggregate(self, updates, context):
        raise ValueError(updates.sum())
class Short(flray.Rule):
    def aggregate(self, updates, context):
        return updates[0, :1]
class OnZeros(flray.Rule):
    def aggregate(self, updates, context):
        assert updates.any(dim=1).all()
        return updates[0]
class Zeros(flray.Attack):
    trains = False
"""


def outcomes(tmp_path, attacks, defenses):
    """A letter for each cell: finished, error or stopped."""
    (path := tmp_path / "mine.py").write_text(PLUGINS)
    attacks, defenses = (
        [f"{path}:{name}" if name[0].isupper() else name for name in names]
        for names in (attacks, defenses)
    )
    grid = {"attack": attacks, "defense": defenses, "seed": [0, 1, 2]}
    values = {"rounds": 1, "clients": {"count": 4, "attackers": 1}, "grid": grid}
    breakdowns, letters = Breakdowns(), ""
    for cell in prepare(load_job(SMALL | values)).cells:
        if breakdowns.foreseen(cell):
            letters += "s"
            continue
        setup = Setup.of(cell.config, cell.dataset)
        try:
            list(simulation_of(setup).run())
            breakdowns.note_finished(cell)
            letters += "f"
        except CellError as error:
            breakdowns.note_failed(cell, str(error))
            letters += "e"
    return " ".join(letters[start : start + 3] for start in range(0, len(letters), 3))


@pytest.mark.parametrize("broken", ["Always", "Short"])
def test_a_broken_plugin_stops_its_own_cells_and_no_others_of_its_file(tmp_path, broken):
    found = outcomes(tmp_path, ["none", "ipm", "alie"], [broken, "OnZeros"])
    assert found == "ees fff ess fff sss fff"


def test_an_error_under_one_attack_leaves_the_other_attacks(tmp_path):
    assert outcomes(tmp_path, ["Zeros", "none"], ["OnZeros", "fedavg"]) == "ees fff fff fff"
