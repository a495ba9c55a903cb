"""MPAF, model poisoning by fake clients that hold no data."""

from typing import Annotated, Literal

import torch
from pydantic import BeforeValidator, PositiveFloat
from torch import Tensor

from flray.attacks.base import Attack, CraftContext
from flray.component import Need, Sizes
from flray.validation import canonical


class Mpaf(Attack):
    """Fake clients drag the model towards one bad model: all send `scale` x (base - global).

    They need no data, and know only the global model. The base is the same in every round, so the
    pull adds up where random noise would cancel.
    """

    name = "mpaf"
    source = "Cao and Gong 2022"
    trains = False

    scale: PositiveFloat = 1e6
    """The paper's lambda."""
    base: Annotated[Literal["random", "first"], BeforeValidator(canonical)] = "random"
    """`first` is the global model of the attack's first round. `random` shuffles each layer of
    that, which in round 1 gives another random initialisation."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(kept=sizes.vector)

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        if "base" not in self.state:
            base = context.model.clone()
            for columns in context.layers.values() if self.base == "random" else ():
                order = torch.from_numpy(context.rng.permutation(len(base[columns])))
                base[columns] = base[columns][order.to(base.device)]
            self.state["base"] = base
        return self.scale * (self.state["base"] - context.model)
