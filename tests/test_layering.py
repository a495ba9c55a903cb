"""Each layer imports only those below it, and Ray and MLflow stay in their own packages."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "flray"
LAYERS = [
    "errors randomness home environment workers stopwatch memory capabilities",
    "arithmetic plugins validation component registry",
    "crypto data",
    "models tasks",
    "training",
    "algorithms",
    "optimizers defenses",
    "attacks transports privacy",
    "config migrations",
    "state cell evaluation clients server adversary simulation results",
    "grid report tuning",
    "tracking",
    "actors",
    "api service",
    "cli __main__",
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer.split()}
ALLOWED = {"ray": {"actors", "service"}, "mlflow": {"tracking"}}
MODULES = [path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports_point_down(path):
    own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    for top, *rest in imports_of(path):
        assert own in ALLOWED.get(top, {own})
        if top == "flray" and rest and rest[0] in HEIGHT:
            assert HEIGHT[rest[0]] <= HEIGHT[own], f"{own} imports {rest[0]}"
