"""What was released keeps working. The files beside this one are added to; only a default that
CHANGELOG.md lists may change in surface.txt.
"""

from pathlib import Path

import yaml

from flray.config.job import load_job
from flray.grid.cells import prepare
from tests.promises.surface import surface

HERE = Path(__file__).parent


def test_the_public_surface_is_the_promised_one():
    promised, present = set((HERE / "surface.txt").read_text().splitlines()), surface()
    assert not promised - present, "a promise is broken"
    assert not present - promised, "add the new names to surface.txt"


def test_a_stored_resolved_config_keeps_every_value():
    stored = HERE / "config-fca9bca.yaml"
    written = yaml.safe_load(stored.read_text())
    read = prepare(load_job(stored)).cells[0].config.model_dump(mode="json")
    written["clients"]["malicious"] = 0.222  # the two of nine that did attack
    for key in written.keys() - {"format", "name"}:
        is_section = isinstance(written[key], dict)
        assert (
            written[key].items() <= read[key].items() if is_section else written[key] == read[key]
        )
