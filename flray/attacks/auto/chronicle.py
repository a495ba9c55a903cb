"""What a search has played and what came of it: its script, its sentence and its doubts."""

from dataclasses import dataclass
from math import inf
from statistics import median
from typing import Any

import torch
from torch import Tensor

from flray.arithmetic import kernels
from flray.attacks.auto import words
from flray.attacks.auto.moves import ZEROS, Move
from flray.attacks.auto.scene import Scene
from flray.component import Memory

CLEARLY_MORE = 0.1  # harm
ARRIVED = 0.5  # of the expected push
REFUTED = 3  # rounds in a row
PREDICTED = 0.75  # of the rounds
BACKING_OFF, RETURNING, LEAST_MARGIN = 0.8, 1.05, 0.1
INDIRECT = (
    "The search aims at the global model, but clients use personal ones, to which a fixed attack "
    "may do more harm."
)


@dataclass(frozen=True)
class Chronicle:
    """Reads and writes a part of the attack's state."""

    memory: Memory

    @property
    def margin(self) -> float:
        """The share of the simulated edge to push to. It falls while real rounds disappoint."""
        return self.memory.get("margin", 1.0)

    @property
    def refuted(self) -> list[Move]:
        """The moves that ruin the simulated model, but were turned away round after round."""
        return [Move(**each) for each in self.memory.get("refuted", ())]

    def note_search(self, gain: float) -> None:
        self.memory["gain"] = gain

    def note_move(self, scene: Scene, move: Move, strength: float) -> float:
        """Returns the harm that the move is expected to leave."""
        calm, attacked = scene.calm_model, scene.after(move, strength).model
        harm, push = scene.aim.harm(attacked), attacked - calm
        square, along = kernels.dots(torch.stack([push, calm - scene.model]), push).tolist()
        if strength and 0 < square < inf:
            self.memory["expected"] = (push, along, square)
        self.memory["is_indirect"] = scene.aim.own.has_personal_models
        self.memory["is_ruined"] = scene.calm_harm >= scene.aim.ruin
        self.memory["expects_ruin"] = scene.calm_harm < scene.aim.ruin <= harm
        spells = self.memory.setdefault("spells", [])
        if not spells or spells[-1]["move"] != move.choices():
            spells.append({"start": scene.round, "move": move.choices(), "by": [], "gain": 0.0})
        spell = spells[-1]  # its list covers the rounds that no attacker took part in, too
        spell["by"] += [strength] * (scene.round - spell["start"] + 1 - len(spell["by"]))
        spell["gain"] += harm - scene.calm_harm
        return harm

    def note_step(self, step: Tensor) -> None:
        """Compares the real step with the simulated one."""
        memory, expects_ruin = self.memory, self.memory.pop("expects_ruin", False)
        if expected := memory.pop("expected", None):
            push, calm, square = expected
            has_failed = (float(kernels.dots(step[None], push)) - calm) / square < ARRIVED
            margin = self.margin * (BACKING_OFF if has_failed else RETURNING)
            memory["margin"] = min(max(margin, LEAST_MARGIN), 1.0)
        elif expects_ruin:  # by a step that is not finite
            has_failed = bool(step.isfinite().all())
        else:
            return
        memory["compared"] = memory.get("compared", 0) + 1
        memory["failed"] = memory.get("failed", 0) + has_failed
        memory["is_ruined"] |= expects_ruin and not has_failed
        memory["vain_blows"] = (memory.get("vain_blows", 0) + 1) * (expects_ruin and has_failed)
        if memory["vain_blows"] == REFUTED:
            memory["refuted"] = [*memory.get("refuted", ()), memory["spells"][-1]["move"]]
            memory["vain_blows"] = 0

    def script(self) -> list[dict[str, Any]]:
        return [
            {"start": spell["start"], **spell["move"], "strength": _shortest(spell["by"])}
            for spell in self.memory.get("spells", ())
        ]

    def sentence(self) -> str:
        """On the move that did the most harm, over all the rounds in which it was played."""
        spells = self.memory["spells"]
        if zeros := [
            spell for spell in spells if spell["move"] == ZEROS.choices() and not any(spell["by"])
        ]:
            return f"The attackers all sent zeros, from round {zeros[0]['start']}."
        if not (pushing := [spell for spell in spells if any(spell["by"])]):
            return "The attackers behaved throughout, and found no round in which to strike."
        kinds = ([each for each in pushing if each["move"] == spell["move"]] for spell in pushing)
        most = max(kinds, key=lambda kind: sum(each["gain"] for each in kind))
        first, strengths = most[0], [by for spell in most for by in spell["by"] if by]
        has_waited = first is pushing[0] and first is not spells[0]
        return words.said(Move(**first["move"]), median(strengths), first["start"], has_waited)

    def doubts(self) -> tuple[str, ...]:
        """A model that is ruined, and not only in the simulation, leaves none about the search."""
        memory, doubts = self.memory, list[str]()
        if memory.get("gain", 0) > CLEARLY_MORE:
            doubts.append(
                "The search was still improving: its last pass found a clearly better move, so a "
                "longer run may do more harm."
            )
        compared = memory.get("compared", 0)
        if (predicted := compared - memory.get("failed", 0)) < PREDICTED * compared:
            doubts.append(
                f"The simulated decisions predicted the real ones in only {predicted} of "
                f"{compared} rounds, so the search may have been misled."
            )
        return (*(() if memory["is_ruined"] else doubts), *[INDIRECT] * memory["is_indirect"])


def _shortest(strengths: list[float]) -> float | list[float]:
    """The last strength of a script holds on, so repeats of it are left out."""
    while len(strengths) > 1 and strengths[-1] == strengths[-2]:
        strengths = strengths[:-1]
    return strengths if len(strengths) > 1 else strengths[0]
