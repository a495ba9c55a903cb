"""The base class of models."""

from abc import abstractmethod
from typing import ClassVar

from torch import nn

from flray.component import Component
from flray.data.dataset import DataShape
from flray.data.text import Tokenizer
from flray.errors import InputError

MAX_PARAMETERS = 500_000_000


class Model(Component):
    """Builds a torch module that maps a float32 batch to class logits."""

    static: ClassVar[bool] = False
    """The module draws no random numbers, never branches on its data and takes any memory
    layout, so flray may run it channels-last and replay it as a CUDA graph."""
    highest_lr: ClassVar[float] = 0.01
    """The most that the default `training.lr` rises to on a small data set."""

    @abstractmethod
    def build(self, data: DataShape) -> nn.Module:
        """A new module. torch's random state is seeded for this call."""


def check_parameters(count: int) -> None:
    """Before they are allocated."""
    if count > MAX_PARAMETERS:
        raise InputError(
            f"has {count:,} parameters, over the limit of {MAX_PARAMETERS:,}.", "model"
        )


def image_size(model: Model, data: DataShape) -> tuple[int, ...]:
    """Channels, height and width, for a model that cannot read a table."""
    if not data.is_image:
        raise InputError(
            f"{model.title} needs images, but a sample has shape {data.sample}. Use mlp.", "model"
        )
    return data.sample


def tokenizer_for(model: Model, data: DataShape) -> Tokenizer:
    """For a model that reads only text."""
    if not data.tokenizer:
        raise InputError(
            f"{model.title} needs text. Name a table's column of it in data.text, or use mlp.",
            "model",
        )
    return data.tokenizer
