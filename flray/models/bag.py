import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize

from flray.data.dataset import DataShape
from flray.models.base import Model, tokenizer_for

GAIN = 10.0  # a word is in few of a batch's texts, so at usual rates it would hardly move


class Bag(Model):
    """For text, with no download: a weighted sum of the words' vectors, then a linear layer.

    A word weighs the logarithm of its rank in frequency, which stands in for its inverse
    document frequency. The order of the words does not count.
    """

    name = "bag"
    reads_text = True
    source = "after Joulin et al. 2017"
    highest_lr = 0.1

    width: PositiveInt = 8
    """The length of a word's vector."""

    def build(self, data: DataShape) -> nn.Module:
        words, head = (
            WordSum(tokenizer_for(self, data).size, self.width),
            nn.Linear(self.width, data.classes),
        )
        nn.init.orthogonal_(head.weight)
        nn.init.zeros_(head.bias)
        return nn.Sequential(words, head)


class WordSum(nn.Module):
    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(words, width))

    def forward(self, x: Tensor) -> Tensor:
        weights = GAIN * normalize(x.float().log1p(), dim=1)  # padding, at id 0, weighs nothing
        return embedding_bag(x, self.weight, mode="sum", per_sample_weights=weights)
