"""The parameters, tags and config files that MLflow stores for a cell and a grid."""

import json
import platform
from collections.abc import Iterator
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import yaml
from pydantic_core import to_jsonable_python

import flray
from flray import migrations, registry
from flray.attacks.threat import parts_of, reads_honest, what_it_knows
from flray.component import Component
from flray.config import schema as config_schema
from flray.config.privacy import private_under
from flray.config.tuning import described
from flray.evaluation.goals import goals
from flray.grid.cells import Cell, Grid
from flray.grid.identity import code_of, short_hash
from flray.labels import value_label
from flray.simulation import loop
from flray.tracking import schema
from flray.tracking.lines import LegendEntry
from flray.validation import fields_by_key

LIBRARIES = (
    *("torch", "torchvision", "ray", "mlflow", "numpy", "gmpy2", "tenseal"),
    *("optuna", "transformers", "peft", "dp-accounting", "timm", "datasets"),
    *("llvmlite", "scipy", "scikit-learn", "networkx", "pandas", "pillow"),
)
LONGEST_VALUE = 6000


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "flray": flray.__version__}
    for library in LIBRARIES:
        try:
            found[library] = version(library)
        except PackageNotFoundError:
            continue
    return {f"version.{name}": number for name, number in found.items()}


def params(cell: Cell) -> dict[str, str]:
    """Every key that decides the result; `attack` holds the name, `attack.poison` a parameter."""
    values = cell.config.model_dump(mode="json", exclude={"resources", "tracking"})
    for key, component in cell.config:
        if hasattr(component, "title"):
            values[key]["name"] = component.title
    found = dict(flatten(values)) | {"data.fingerprint": cell.dataset.fingerprint}
    found[migrations.REVISION] = str(loop.REVISION)
    return {key: value[:LONGEST_VALUE] for key, value in (found | versions()).items()}


def default_params(names: dict[str, str]) -> dict[str, str]:
    """Those of a config that names these components and nothing else."""
    values = config_schema.Config().model_dump(mode="json", exclude={"resources", "tracking"})
    for kind in values.keys() & names.keys() & registry.KINDS.keys():
        owner = registry.built_ins(kind).get(names[kind]) or registry.base_class(kind)
        optional = ((key, f) for key, f in fields_by_key(owner).items() if not f.is_required())
        values[kind] = {key: to_jsonable_python(field.default) for key, field in optional}
    return dict(flatten(values))


def _code(config: config_schema.Config) -> dict[str, str]:
    parts = {
        key: [value] for key, value in config if isinstance(value, Component) and key != "data"
    }
    parts["attack"] += parts_of(config.attack)
    parts["defense"] += config.steps
    parts["training.schedule"] = [config.training.schedule]
    parts["server.optimizer"] = [config.server.optimizer]
    parts["clients.speed"] = list(filter(None, [config.clients.speed]))
    parts["protocol"] += [config.gossip.graph] if config.gossip else []
    codes = {key: list(map(code_of, components)) for key, components in parts.items()}
    return {key: short_hash(each)[:6] for key, each in codes.items() if any(each)}


def flatten(values: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if not isinstance(value, dict):
            yield key, value_label(value)
            continue
        for name, item in value.items():
            yield key if name == "name" else f"{key}.{name}", value_label(item)


def tags(cell: Cell, parent_id: str, line: LegendEntry) -> dict[str, str]:
    found = {schema.FORMAT_TAG: schema.FORMAT, schema.CELL_ID: cell.id, schema.PARENT: parent_id}
    found |= {schema.SETTING: cell.setting, schema.LINEAGE: cell.lineage}
    found[schema.RUN_NAME] = cell.label[:250]
    config = cell.config
    found |= {schema.LINE: line.name, schema.COLOUR: line.colour}
    found[schema.SCORES] = config.task.scorecard.as_text()
    found[schema.CODE] = json.dumps(_code(config))
    found[schema.CURVE] = curve(cell)[:LONGEST_VALUE]
    if config.is_encrypted and reads_honest(config.attack):
        found["flray.worst_case"] = "the attack reads honest updates that encryption would hide"
    return found


def curve(cell: Cell) -> str:
    """`model_flip vs median, encryption=she`"""
    labels = {axis: value_label(v) for axis, v in cell.coordinates.items() if axis != "seed"}
    attack = labels.pop("attack", cell.attack)
    defense = labels.pop("defense", cell.defense)
    return ", ".join([f"{attack} vs {defense}", *(f"{axis}={v}" for axis, v in labels.items())])


def resolved_config(cell: Cell, name: str, **changes: Any) -> str:
    """A config that runs just this cell, from any folder."""
    values = cell.config.model_dump(mode="json", exclude={"resources", "tracking"})
    whole = {"format": config_schema.FORMAT, "name": name, **values, **changes}
    return yaml.dump(whole, Dumper=_QuotingDumper, sort_keys=False, allow_unicode=True)


class _QuotingDumper(yaml.SafeDumper):
    """Quotes text that flray would read as a number or as nothing, though YAML 1.1 would not."""

    def choose_scalar_style(self) -> str:
        event: Any = self.event
        is_text = event.tag.endswith(":str")
        if is_text and (event.value.lower() == "none" or not event.value[:1].isalpha()):
            return '"'
        return super().choose_scalar_style()


def manifest(grid: Grid) -> dict[str, Any]:
    """What a report needs to know of the grid's cells, whether or not they have run."""
    return {
        "format": int(schema.FORMAT),
        "name": grid.job.name,
        "axes": grid.job.axes,
        "case_keys": grid.job.case_keys,
        "cells": [_entry(cell) for cell in grid.cells],
    }


def manifest_text(grid: Grid) -> str:
    return json.dumps(manifest(grid), default=str)


def _entry(cell: Cell) -> dict[str, Any]:
    config = cell.config
    return {
        "id": cell.id,
        "cell": cell.coordinates,
        "attack": config.attack.title,
        "knowledge": what_it_knows(config.attack),
        "scored": _whose_models(config),
        "defense": config.defense.title,
        "names": {
            role: name
            for role, name in (("attack", cell.attack), ("defense", cell.defense))
            if name != getattr(config, role).title
        },
        "tuned": described(cell.tuned),
        "private": private_under(config),
        "seed": config.seed,
        "rounds": config.rounds,
        "scores": config.task.scorecard.as_text(),
        # A targeted attack's own rate and the clean model's are matched by the attack's spec.
        "goals": {metric: attack.spec() for metric, attack in goals(config).items()},
    }


def _whose_models(config: config_schema.Config) -> str:
    if config.gossip:
        return "the mean over the honest nodes' own models"
    return "each honest client's own model" if config.algorithm.is_personal else "the global model"
