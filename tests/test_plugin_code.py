"""Which edits to a plugin's file can reach one of its classes."""

import pytest

from flray.plugins.code import relevant_code

MINE = "import flray\nclass Mine(flray.Rule):\n    def aggregate(self, u, c): return {}\n"


@pytest.mark.parametrize(
    ("uses", "rest", "matters"),
    [
        ("u", "class Other(flray.Rule):\n    n: int = Field(N)", False),
        ("u", "def unused(): return N\nTABLE = [N]", False),
        ("u", "class Other(Mine):\n    @property\n    def n(self): return print(N)", False),
        ("helper()", "def helper(): return Other.n\nclass Other: n = N", True),
        ("globals()['Ot' + 'her']", "class Other: n = N", True),
        ("flray.Rule.__subclasses__()", "class Other(flray.Rule): n = N", True),
        ("sys.modules[__name__]", "class Other: n = N", True),
        ("net.eval().modules()", "class Other: n = N", False),
        ("u", "class Other: n = N\nif __name__ == '__main__': Other()", False),
        ("u", "@register\nclass Other: n = N", True),
        ("u", "class Other:\n    n = torch.manual_seed(N)", True),
        ("u", "class Other:\n    Mine.n = N", True),
        ("u", "class Other:\n    def f(self, n=seed(N)): pass", True),
        ("u", "def patch(): Mine.n = N\npatch()", True),
        ("TABLE", "TABLE = {}\nTABLE['n'] = N", True),
        ("TABLE", "TABLE = []\nTABLE += [N]", True),
        (
            "u",
            "class Base:\n    def __init_subclass__(cls): seed(N)\nclass Other(Base): pass",
            True,
        ),
    ],
)
def test_only_what_is_surely_out_of_reach_is_left_out(uses, rest, matters):
    files = ({"p.py": (MINE.format(uses) + rest.replace("N", n)).encode()} for n in "12")
    first, second = (relevant_code(each, "p.py", "Mine").text for each in files)
    assert (first != second) == matters
