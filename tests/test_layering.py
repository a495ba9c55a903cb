"""Imports run one way, and Ray and MLflow stay in their own packages."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "flray"
LAYERS = """
    errors extras randomness home environment workers stopwatch memory capabilities escaping drawing
    wording hooks labels attacker_share validation component plugins registry arithmetic state
    crypto data tasks convolutions models training algorithms optimizers defenses ecosystem
    selection compression
    attacks privacy transports graphs protocols migrations config cell evaluation clients server
    adversary simulation report results grid tuning tracking leaderboard actors api service
    sharing cli __main__
""".split()  # noqa: SIM905
ALLOWED = {"ray": {"actors", "service"}, "mlflow": {"tracking"}}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def imports_of(module):
    """Also those inside functions, and those for type checkers alone."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


IMPORTS = {module: set(imports_of(module)) for module in MODULES}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_those_before_it(layer):
    own = [module for module in MODULES if module.split(".")[1] == layer]
    assert own
    for module in own:
        for name in IMPORTS[module]:
            assert layer in ALLOWED.get(name.split(".")[0], {layer}), f"{module} imports {name}"
            if name in MODULES:
                is_below = LAYERS.index(name.split(".")[1]) <= LAYERS.index(layer)
                assert is_below, f"{module} imports {name}"


def test_every_package_has_its_place():
    assert {module.split(".")[1] for module in MODULES} == set(LAYERS)


def test_no_modules_import_each_other_in_a_circle():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= MODULES.keys()


def test_no_name_of_a_type_is_defined_twice():
    places = defaultdict(list)
    for module, path in MODULES.items():
        for node in ast.parse(path.read_text()).body:
            target = node.targets[0] if isinstance(node, ast.Assign) else node
            name = node.name if isinstance(node, ast.ClassDef) else getattr(target, "id", "")
            if name[:1].isupper() and not name.isupper():
                places[name].append(module)
    assert not {name: modules for name, modules in places.items() if len(modules) > 1}
