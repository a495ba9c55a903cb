"""A selection that lets any defence's verdicts steer."""

import numpy as np
from pydantic import Field

from flray.component import Need, Sizes
from flray.defenses.context import Report
from flray.selection.base import Selection, SelectionContext

ENTRY_BYTES = 100  # a client's weight, as Python holds it


class Reputation(Selection):
    """Asks a client less often after the defence has left its update out.

    A client's weight starts at 1. It is multiplied by `penalty` when its update is left out, and
    divided by it, up to 1, when that is used. A coordinate-wise rule leaves nobody out.
    """

    name = "reputation"
    source = "flray's own"

    penalty: float = Field(0.5, gt=0, le=1)
    """The factor on the weight of a client whose update was left out."""
    least: float = Field(0.01, gt=0, le=1)
    """No weight falls below this, so a client can earn its way back."""

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(kept=ENTRY_BYTES * sizes.clients)

    def weights(self, context: SelectionContext) -> np.ndarray:
        weights, known = np.ones(len(context.steering)), self.state.get("weights", {})
        weights[list(known)] = list(known.values())
        return weights

    def observe(
        self, reports: list[Report], weights: list[float] | None, context: SelectionContext
    ) -> None:
        known = self.state.setdefault("weights", {})
        for report, share in zip(reports, weights or (), strict=False):
            factor = 1 / self.penalty if share else self.penalty
            known[report.client] = min(max(known.get(report.client, 1.0) * factor, self.least), 1.0)
