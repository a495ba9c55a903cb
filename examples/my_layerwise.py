"""A defence that works layer by layer, and checks its result on the server's data."""

import torch

import flray


class LayerMedoid(flray.Rule):
    """Takes each layer from the client whose update of it lies nearest to the others'."""

    needs_holdout = True

    def aggregate(self, updates: torch.Tensor, context: flray.DefenseContext) -> torch.Tensor:
        result = torch.empty_like(updates[0])
        for columns in context.layers.values():
            layer = updates[:, columns].double()
            result[columns] = layer[torch.cdist(layer, layer).sum(dim=1).argmin()]
        x, y = context.holdout.samples
        with torch.no_grad():
            predicted = context.holdout.network(result)(x).argmax(dim=1)
        context.log("accuracy_ahead", (predicted == y).double().mean())
        return result
