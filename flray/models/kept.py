"""A network of which some layers stay with each client."""

from collections.abc import Collection

import torch
from torch import Tensor

from flray.data.dataset import Unsuited
from flray.models.network import Network


class SharedPart(Network):
    """The part of a network that is sent. The other tensors look frozen to all but the trainer.

    They lie around `vector` in that of `whole`. Where no buffer is sent, the parameters that stay
    come last, so that a dense stack with a head of its own keeps the order that its kernels need.
    """

    def __init__(self, whole: Network, kept: Collection[Tensor]) -> None:
        """It takes `whole` over, and lays it out anew. `kept` is a set of its tensors."""
        named = dict(zip(whole.layers, whole.trainable, strict=True))
        sent = {name: weights for name, weights in named.items() if weights not in kept}
        staying = {name: weights for name, weights in named.items() if weights in kept}
        if not sent:
            raise Unsuited(
                "every trainable layer would stay with the clients, who would have nothing to "
                "send. Keep fewer layers, or use a model with more.",
                "algorithm",
            )
        buffers = [buffer for buffer in whole.buffers if buffer not in kept]
        others = [buffer for buffer in whole.buffers if buffer in kept]
        whole.lay_out(staying | sent if buffers else sent | staying, buffers + others)
        vars(self).update(vars(whole))
        self._whole = whole
        self.trainable, self.buffers = list(sent.values()), buffers
        start, count = whole.layers[next(iter(sent))].start, sum(w.numel() for w in sent.values())
        end = start + count + sum(buffer.numel() for buffer in buffers)
        self.sent = slice(start, start + count)
        self.vector, self.parameters = whole.vector[start:end], whole.vector[self.sent]
        places = ((name, whole.layers[name]) for name in sent)
        self.layers = {name: slice(at.start - start, at.stop - start) for name, at in places}
        tensors = whole.own.state_dict(keep_vars=True).items()
        self.kept = tuple(n for n, each in tensors if isinstance(each, Tensor) and each in kept)
        self._parts = whole.vector[:start], whole.vector[end:]
        self._first = self._own = self.kept_values()

    @property
    def whole(self) -> Network:
        return self._whole

    def kept_values(self) -> Tensor:
        return torch.cat(self._parts).cpu()

    def load_as(self, vector: Tensor, kept: Tensor | None) -> None:
        self._own = self._first if kept is None else kept
        self.load(vector)

    def load(self, vector: Tensor) -> None:
        super().load(vector)
        values = self._own.tensor_split([len(self._parts[0])])
        for part, own in zip(self._parts, values, strict=True):
            part.copy_(own)
