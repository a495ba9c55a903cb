"""Finds the cells that are the same until their attacks start, and the rounds they share."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from flray.attacks.base import Attack
from flray.attacks.threat import parts_of
from flray.config.schema import Config
from flray.evaluation.goals import HOLDOUT_SUCCESS, ON_HOLDOUT, goals
from flray.grid.cells import Cell
from flray.grid.lineage import RoundEntry
from flray.grid.observers import EvaluationOfAll, Observers
from flray.state import checkpoint

GOALS = ("probe/", ON_HOLDOUT)


@dataclass(frozen=True)
class SharedPrefix:
    """Rounds without attack. Every cell's goal is measured and its attack observes the model."""

    cells: list[Cell]
    forks: dict[str, int]
    """By cell id: the last round that the cell shares."""

    @cached_property
    def config(self) -> Config:
        config = self.cells[0].config
        measured = {_key(a): a for cell in self.cells for a in goals(cell.config).values()}
        values: dict[str, Any] = dict(config.evaluation) | {"probes": tuple(measured.values())}
        evaluation = EvaluationOfAll.model_construct(**values)
        attack = Observers(attacks=tuple(self._observers.values()))
        return config.model_copy(update={"evaluation": evaluation, "attack": attack})

    def record_for(self, cell: Cell, record: RoundEntry) -> RoundEntry:
        shared = record["metrics"]
        metrics = {name: v for name, v in shared.items() if not name.startswith(GOALS)}
        for name, attack in goals(cell.config).items():
            if (probe := self._probes[_key(attack)]) in shared:
                metrics[name] = shared[probe]
            if name == "success_rate" and ON_HOLDOUT + probe in shared:
                metrics[HOLDOUT_SUCCESS] = shared[ON_HOLDOUT + probe]
        return record | {"metrics": metrics}

    def checkpoint_for(self, cell: Cell, content: bytes) -> bytes:
        state, attack = checkpoint.loads_main(content), cell.config.attack
        memories = dict(zip(self._observers, state["attack"].values(), strict=True))
        return checkpoint.amended(content, {"attack": memories.get(_key(attack), attack.state)})

    @cached_property
    def _probes(self) -> dict[str, str]:
        return {_key(attack): metric for metric, attack in goals(self.config).items()}

    @cached_property
    def _observers(self) -> dict[str, Attack]:
        attacks = (cell.config.attack for cell in self.cells)
        return {_key(attack): attack for attack in attacks if attack.observes_model}


def shared_prefixes(cells: list[Cell]) -> list[SharedPrefix]:
    if all(_first_round(cell.config.attack) == 1 for cell in cells):
        return []
    families = defaultdict(list)
    for cell in cells:
        if not cell.incompatibility and _calm_rounds(cell.config):
            families[cell.family].append(cell)
    return [_prefix(family) for family in families.values() if len(family) > 1]


def _prefix(cells: list[Cell]) -> SharedPrefix:
    """The cell that stays calm longest shares only as much as the next."""
    calm = {cell.id: _calm_rounds(cell.config) for cell in cells}
    longest = sorted(calm.values())[-2]
    return SharedPrefix(cells, {id: min(rounds, longest) for id, rounds in calm.items()})


def _calm_rounds(config: Config) -> int:
    """How many first rounds another cell can train for this one. Its last is always its own."""
    attack = config.attack
    # A plugin's goal may depend on what it has observed, and a probe observes nothing.
    is_opaque = attack.observes_model and _any_attack(config.plugins())
    if is_opaque or attack.has_own_timing:
        return 0
    return min(_first_round(attack) if config.is_attacked else config.rounds, config.rounds) - 1


def _first_round(attack: Attack) -> int:
    return max(attack.start, min((part.start for part in parts_of(attack)), default=1))


def _any_attack(plugins: Iterable[object]) -> bool:
    return any(isinstance(plugin, Attack) for plugin in plugins)


def _key(attack: Attack) -> str:
    return repr((id(type(attack)), attack.spec()))
