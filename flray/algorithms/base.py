"""The base class of training algorithms."""

from collections.abc import Iterable
from typing import Any, ClassVar

from torch import Tensor, nn

from flray.algorithms.context import ServerContext, TrainingContext
from flray.capabilities import defining, promise
from flray.component import Component


class ClientAlgorithm(Component):
    """Override the client's half, the server's, or both.

    `context.state` is one client's own. `self.state` is the server's: write it in `finish_round`,
    and every client can read it in `train`.
    """

    requires: ClassVar[dict[str, Any]] = {}
    """Keys of `training` with the only value that it works with. They default to that value, and
    another is refused."""

    # Writing a method declares that half. A half that an algorithm leaves out costs nothing.
    has_client_half: ClassVar[bool] = defining("train", "kept_layers")
    has_server_half: ClassVar[bool] = defining("finish_round")
    keeps_layers: ClassVar[bool] = defining("kept_layers")
    has_own_model: ClassVar[bool] = defining("own_model")
    is_personal: ClassVar[bool] = defining("kept_layers", "own_model")
    """Each client is scored on a model of its own."""
    keeps_control_variates: ClassVar[bool] = False
    """What a defence removes from the updates adds up in them, of which flray warns."""
    dsgd_beta: ClassVar[float | None] = promise(None)
    """Its `train` is the step of `dsgd` with this momentum, which flray can then compute for many
    clients in one call. It is not inherited."""

    def train(self, context: TrainingContext) -> Tensor:
        """One client's round: the update that it sends, a value for each parameter."""
        return context.fit()

    def finish_round(self, update: Tensor, context: ServerContext) -> Tensor:
        """What the server's optimiser gets in place of `update`, the defence's result.

        It is not called in a skipped round.
        """
        return update

    def kept_layers(self, layers: dict[str, nn.Module]) -> Iterable[str]:
        """The names of the modules, parameters or buffers that stay with each client.

        `layers` has the modules with trained tensors of their own, in the order of their use. `fit`
        trains what stays, but it is in no update, model or gradient that a component gets.
        """
        return ()

    def own_model(self, model: Tensor, state: dict[str, Any]) -> Tensor:
        """The model that a client uses, from the global one and that client's `context.state`.

        Both models are vectors of the parameters and then the buffers. The state is empty for a
        client that has never trained.
        """
        return model


class LocalSgd(ClientAlgorithm):
    """Each client trains from the global model as `training` says, and sends the difference."""

    name = "local_sgd"
    source = "McMahan et al. 2017"
