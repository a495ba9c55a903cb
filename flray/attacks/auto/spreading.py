"""Under gossip: takes the move that was found on one victim to all the others, and beyond them."""

from flray.attacks.auto.moves import Move
from flray.attacks.auto.scene import Scene
from flray.attacks.auto.strength import Dial, rounded
from flray.attacks.tools import length
from flray.component import Memory

WEAKER, MOST_STEPS = 64, 12
LONGEST_MODEL = 1e9  # beyond it the training of a few more rounds would overflow


def as_played(scene: Scene, move: Move, strength: float) -> Memory:
    """What the other victims need to know of the lead's round."""
    return {"move": move.choices(), "strength": strength, "edge": _edge(scene, move, strength)}


def following(scene: Scene, played: Memory | None) -> tuple[Move, float]:
    """The lead's move, as near to the edge of this victim's defence as it was to the lead's."""
    played = played or {"move": {}, "strength": 1.0, "edge": 1.0}  # the lead has diverged
    move, strength = Move(**played["move"]), played["strength"]
    fitted = rounded(strength * _edge(scene, move, strength) / played["edge"])
    return move, contagious(scene, move, fitted)


def contagious(scene: Scene, move: Move, strength: float) -> float:
    """A lower strength that is still ruinous, if at this one the victim's training would overflow.

    Its neighbours would drop what it then sends, and so all beyond it would be safe.
    """
    aim = scene.aim
    for step in range(MOST_STEPS if strength and aim.wants_any_length else 0):
        model = scene.after(move, weaker := rounded(strength / WEAKER**step)).model
        if aim.harm(model) < aim.ruin:
            break
        if length(model + aim.own.train(model, 0, 0, {})[0]) < LONGEST_MODEL:
            return weaker
    return strength


def _edge(scene: Scene, move: Move, strength: float) -> float:
    return Dial(scene, move).around(strength).chosen if strength else 1.0
