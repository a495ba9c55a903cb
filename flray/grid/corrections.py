"""Revisions of the round that change only some pairings' results, and so only those cells' ids.

Raising `loop.REVISION` or a component's `revision` would run the untouched cells again too.
"""

from flray import plugins
from flray.attacks.adaptive import Adaptive
from flray.attacks.base import Attack
from flray.attacks.neurotoxin import Neurotoxin
from flray.component import Component
from flray.config.schema import Config
from flray.defenses.base import Defense, Selector
from flray.defenses.ppbrfl import Ppbrfl


def corrections(config: Config) -> list[str]:
    attack = config.attack
    simulates = isinstance(attack, Adaptive) or _mentions(attack, "simulate")
    applies = {
        "simulation includes the audit": simulates and _can_discard(config.defense),
        # Neurotoxin ignores a step of zero.
        "skipped rounds are observed": type(attack).observe
        not in (Attack.observe, Neurotoxin.observe),
        "steps keep their state": any(_mentions(step, "state") for step in config.steps),
    }
    return [name for name, does in applies.items() if does]


def _can_discard(defense: Defense) -> bool:
    accept = getattr(type(defense), "accept", Selector.accept)
    if isinstance(defense, Ppbrfl) and accept is Ppbrfl.accept:
        return defense.audit
    return accept is not Selector.accept


def _mentions(component: Component, word: str) -> bool:
    """Whether it is a plugin whose code could use this attribute."""
    source = plugins.source_of(component.reference)
    return bool(source and any(word.encode() in text for text in source.files.values()))
