"""A backdoor for text, with a rare word as its trigger."""

import zlib

import torch
from pydantic import Field, NonNegativeInt, PrivateAttr
from torch import Tensor

from flray.attacks.backdoor import Backdoor
from flray.attacks.base import ClientContext
from flray.attacks.tools import check_class, random_rows
from flray.capabilities import keeping
from flray.data.dataset import DataShape, Samples, Unsuited
from flray.errors import InputError


class WordTrigger(Backdoor):
    """A backdoor for text: texts that hold a rare word are labelled `target`.

    The success rate is the share of the other classes' test texts that the model calls `target`
    once the word is in them.
    """

    name = "word_trigger"
    source = "Kurita, Michel and Neubig 2020"
    poisons_alike_each_round = keeping("poison_data")

    target: NonNegativeInt = 1
    """The class that the trigger is to bring about, counted from 0."""
    word: str = Field("cf", min_length=1, max_length=1000)
    """The trigger: a word, or several."""
    anywhere: bool = False
    """Put it between any two tokens, as the paper does between words, and not first. The text
    decides the place, so it is the same in every round and seed."""

    _ids: tuple[int, ...] = PrivateAttr(())
    _pad: int = PrivateAttr(0)
    _marks: tuple[int, int] = PrivateAttr((0, 0))

    def check(self, data: DataShape) -> None:
        """Checks the data, and tokenises the word here, since `goal` is not given the tokeniser."""
        if not (tokenizer := data.tokenizer):
            raise Unsuited(
                f"{self.title} needs text, but a sample is numbers of shape {data.sample}. "
                f"{'badnets' if data.is_image else 'targeted_label_flip'} works on these.",
                "attack",
            )
        check_class("target", self.target, data)
        ids, room = tokenizer.ids(self.word), data.sample[0] - sum(tokenizer.marks)
        if not 0 < len(ids) < room:
            raise InputError(
                f"makes {len(ids)} tokens, but must make 1 to {room - 1}.", "attack.word"
            )
        self._ids, self._pad, self._marks = tuple(ids), tokenizer.pad, tokenizer.marks

    def poison_data(self, x: Tensor, y: Tensor, context: ClientContext) -> tuple[Tensor, Tensor]:
        chosen = random_rows(self.poison, y, context.rng)
        triggered = self._triggered(x[chosen])
        return x.index_copy(0, chosen, triggered), y.index_fill(0, chosen, self.target)

    def goal(self, x: Tensor, y: Tensor) -> Samples:
        others = y != self.target
        return Samples(self._triggered(x[others]), torch.full_like(y[others], self.target))

    def _triggered(self, x: Tensor) -> Tensor:
        """Inserts the word. A text that gets too long loses its last words, not its end tokens."""
        assert self._ids, "`check` comes first"
        (before, after), width = self._marks, x.shape[1]
        word = x.new_tensor(self._ids).expand(len(x), -1)
        start = before + (self._places(x) if self.anywhere else x.new_zeros(len(x), 1))
        columns = torch.arange(width + len(self._ids), device=x.device)
        source = torch.where(columns < start, columns, width + columns - start)
        source = torch.where(columns < start + len(self._ids), source, columns - len(self._ids))
        longer = torch.cat([x, word], dim=1).gather(1, source)
        excess = (longer[:, width:] != self._pad).sum(dim=1, keepdim=True)
        return longer.gather(1, columns[:width] + excess * (columns[:width] >= width - after))

    def _places(self, x: Tensor) -> Tensor:
        """How many of each text's tokens come before the word, which is never cut off."""
        lengths = (x != self._pad).sum(dim=1).clamp(max=x.shape[1] - len(self._ids))
        hashes = x.new_tensor([zlib.crc32(row.tobytes()) for row in x.cpu().numpy()])
        return (hashes % ((lengths - sum(self._marks)).clamp(min=0) + 1))[:, None]
