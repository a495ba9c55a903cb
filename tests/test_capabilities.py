from typing import ClassVar

import pytest

from flray.capabilities import defining, keeping, promise
from flray.component import Component
from flray.errors import InputError
from flray.registry import built_ins
from tests.local import setup_of


class Base(Component):
    sings: ClassVar[bool] = defining("sing", "hum")
    is_quiet: ClassVar[bool] = keeping("sing")
    is_exact: ClassVar[bool] = promise(False)

    def sing(self): ...

    def hum(self): ...


class Hums(Base):
    is_exact = True

    def hum(self): ...


class Mixin:
    def sing(self): ...


class Sings(Mixin, Hums):
    pass


def test_a_capability_follows_the_methods_wherever_they_are_written():
    found = [(each().sings, each().is_quiet) for each in (Base, Hums, Sings)]
    assert found == [(False, True), (True, True), (True, False)]


def test_a_promise_is_not_inherited():
    assert [each().is_exact for each in (Base, Hums, Sings)] == [False, True, False]


def test_a_plugin_may_write_into_its_state_also_if_its_base_is_built_in():
    built_in = built_ins("defense")["centered_clipping"]
    assert not built_in.writes_in_place
    assert type("Own", (built_in,), {"__module__": __name__}).writes_in_place


@pytest.mark.filterwarnings("ignore:Field name")
def test_a_parameter_that_a_property_would_hide_is_refused(tmp_path):
    (tmp_path / "hidden.py").write_text(
        "import flray\n\n\nclass Hidden(flray.Attack):\n    brings_test_data: int = 2\n"
    )
    with pytest.raises(InputError, match="`brings_test_data` has the name of a property"):
        setup_of(attack=f"{tmp_path}/hidden.py:Hidden")
