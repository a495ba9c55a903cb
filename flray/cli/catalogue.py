"""`flray list`: the components as their classes describe themselves."""

import inspect
from collections.abc import Iterator
from pathlib import Path

import typer
import yaml
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from flray import registry
from flray.component import Component
from flray.defenses.base import Rule, Selector
from flray.defenses.steps.base import Step
from flray.errors import InputError, suggestion
from flray.labels import value_label
from flray.validation import canonical, fields_by_key

CHECKED = Path(__file__).with_name("checked.yaml")
CHECKED_KINDS = ("attack", "defense", "step")
HEADINGS = {"against": "Checked against", "agreement": "Agreement", "authors": "Authors' version"}
INTRODUCTION = """Generated from the code by `flray list --markdown`.

In a defence's formula, u_i is the i-th of the round's n updates, and |u_i| is its Euclidean norm.

Each attack and defence says whose code it was run beside, on the same inputs. An agreement is the
largest difference as a share of the largest value. Where no authors' version is given, the defaults
are it. The [results](../results/published.md#beside-the-authors-code) have the method."""


def print_catalogue(kind: str | None, markdown: bool) -> None:
    kinds = list(registry.KINDS)
    if kind:
        singular = canonical(kind.removesuffix("s"))
        if singular not in kinds:
            raise InputError(f"there are no components of kind '{kind}'. {suggestion(kind, kinds)}")
        kinds = [singular]
    typer.echo(reference_page(kinds) if markdown else "\n".join(_plain_lines(kinds)))


def _components(kind: str) -> dict[str, type[Component]]:
    plugins = {name: registry.find(kind, name, Path.cwd())[0] for name in registry.installed(kind)}
    return registry.built_ins(kind) | plugins


def _shared(kind: str) -> type[Component]:
    """The class whose parameters are listed once for the whole kind."""
    return Rule if kind == "defense" else registry.base_class(kind)


def _parameters(owner: type[BaseModel], without: type[BaseModel]) -> Iterator[tuple[str, str, str]]:
    for name, field in fields_by_key(owner).items():
        if name not in without.model_fields:
            default = (
                "required"
                if field.is_required()
                else value_label(to_jsonable_python(field.default))
            )
            yield (
                name,
                "from the config" if name == "f" else default,
                " ".join((field.description or "").split()),
            )


def _facts(component: type[Component]) -> str:
    facts = [
        component.source,
        "works under encryption" * issubclass(component, Selector),
        "works under two servers" * _needs_only_products(component),
        "reads the honest updates" * getattr(component, "needs_honest", False),
        "needs the holdout" * getattr(component, "needs_holdout", False),
        *(f"training.{k} is {v}" for k, v in getattr(component, "requires", {}).items()),
    ]
    return "; ".join(filter(None, facts))


def _needs_only_products(component: type[Component]) -> bool:
    if issubclass(component, Rule) and not issubclass(component, Selector):
        return component.works_on_matrix and not component.ranks_coordinates
    return issubclass(component, Step) and component.works_on_matrix


def _plain_lines(kinds: list[str]) -> Iterator[str]:
    for kind in kinds:
        shared = ", ".join(f"{n}={d}" for n, d, _ in _parameters(_shared(kind), Component))
        yield f"{kind}" + (f"  (shared parameters: {shared})" if shared else "")
        for name, component in _components(kind).items():
            yield f"  {name:<20} {(component.__doc__ or '').strip().partition(chr(10))[0]}"
            own = ", ".join(f"{n}={d}" for n, d, _ in _parameters(component, _shared(kind)))
            yield from (f"{'':<23}{line}" for line in (own, _facts(component)) if line)
        yield ""


def reference_page(kinds: list[str]) -> str:
    lines = ["# Components", "", INTRODUCTION, ""]
    checked = yaml.safe_load(CHECKED.read_text("utf-8"))
    for kind in kinds:
        lines += [f"## {kind}", ""]
        if table := _table(_shared(kind), Component):
            lines += [f"Every {'rule' if kind == 'defense' else kind} takes:", "", *table]
        for name, component in _components(kind).items():
            lines += [f"### `{name}`", "", inspect.cleandoc(component.__doc__ or ""), ""]
            lines += [f"*{facts}*", ""] if (facts := _facts(component)) else []
            lines += _table(component, _shared(kind))
            if kind in CHECKED_KINDS and name in checked:
                lines += [*(f"- **{HEADINGS[k]}:** {v}" for k, v in checked[name].items()), ""]
    return "\n".join(lines).rstrip()


def _table(owner: type[BaseModel], without: type[BaseModel]) -> list[str]:
    rows = [
        f"| `{name}` | {default} | {meaning.replace('|', '&#124;')} |"
        for name, default, meaning in _parameters(owner, without)
    ]
    return ["| parameter | default | meaning |", "| --- | --- | --- |", *rows, ""] if rows else []
