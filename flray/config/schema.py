"""The config of one cell, with the defaults that depend on other keys filled in."""

from typing import Self

from pydantic import (
    model_validator,
)

from flray.config import compatibility
from flray.config import privacy as private
from flray.config.cell_settings import CellSettings, with_f
from flray.errors import InputError

FORMAT = 1


class Config(CellSettings):
    """One cell."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.__dict__["partition"] = self.partition.for_data(self.data)
        if self.awaits_data:
            return self
        self._fit_protocol_to_clients()
        self.__dict__["defense"] = with_f(self.defense, self.assumed_attackers)
        training = self.training.with_defaults(compatibility.required_training(self))
        self.__dict__["training"] = training.with_defaults(
            self.model.training_defaults(training.optimizer)
        )
        if self.tracking.save_updates and self.is_encrypted:
            raise InputError(
                f"would show the updates that {self.encryption.title} hides from the server. "
                "Remove it, or use `encryption: none`.",
                "tracking.save_updates",
            )
        self.__dict__.update(private.defaults(self))
        private.check(self)
        return self

    def _fit_protocol_to_clients(self) -> None:
        try:
            protocol = self.protocol.for_clients(self.clients.count, self.clients.sampled)
        except InputError as error:
            raise error.under("protocol") from None
        self.__dict__["protocol"] = protocol
        if size := protocol.round_size:
            self.__dict__["clients"] = self.clients.model_copy(update={"per_round": size})

    def incompatibility(self) -> InputError | None:
        """Why this pairing cannot run: an error for one run, `not_applicable` in a grid."""
        return compatibility.incompatibility(self)
