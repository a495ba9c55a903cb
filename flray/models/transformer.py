"""A pretrained language model with a new head, trained whole or through LoRA."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self
from weakref import WeakValueDictionary

import torch
from pydantic import PositiveFloat, PositiveInt, ValidationInfo, field_validator, model_validator
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from flray.data.dataset import Dataset, DataShape, as_tensor
from flray.data.pretrained import Pretrained, load_pretrained, quiet_transformers
from flray.errors import InputError, suggestion
from flray.models.base import Model, check_parameters, tokenizer_for

TOKENS_WORTH_A_PASS = 48  # on a CPU, one more pass through the model costs as much as these

_prepared: WeakValueDictionary[tuple[Any, ...], Dataset] = WeakValueDictionary()
"""Lets the cells of a grid share one copy of the weights."""


class Transformers(Model):
    """A pretrained language model with a new head, for text. Needs the `transformers` extra.

    Under `lora` the base is frozen, and only the adapters and the head travel. The server
    aggregates the two factors apart, and the mean of factors is not the mean of their products:
    `freeze_a` makes it so.
    """

    name = "transformers"
    source = "Wolf et al. 2020; LoRA: Hu et al. 2022"
    reads_text = is_pretrained = True
    keys_in_fingerprint = ("id", "hub_revision")

    id: str | Path
    """A name on the Hugging Face hub, or a folder that `save_pretrained` wrote."""
    hub_revision: str | None = None
    """A branch, tag or commit on the hub; by default the newest."""
    lora: PositiveInt | None = None
    """The adapters' rank. Without it every weight trains and travels."""
    alpha: PositiveFloat | None = None
    """An adapter's product is multiplied by alpha / rank; by default by 2."""
    targets: tuple[str, ...] = ()
    """The layers that get an adapter, by the end of their names. By default peft's choice for the
    architecture (mostly attention's query and value), or all linear layers where it has none."""
    freeze_a: bool = False
    """Keep each adapter's first factor fixed at one random draw (FFA-LoRA, Sun et al. 2024)."""
    dropout: bool = False
    """Train with the model's own dropout, which takes half as long again on a CPU."""

    @field_validator("id")
    @classmethod
    def _a_folder_or_a_name(cls, given: str | Path, info: ValidationInfo) -> str | Path:
        is_a_path = str(given).startswith((".", "/", "~")) or str(given).count("/") > 1
        return Path(given) if is_a_path or ((info.context or Path()) / given).is_dir() else given

    @model_validator(mode="after")
    def _every_key_has_an_effect(self) -> Self:
        for key in ("alpha", "targets", "freeze_a"):
            if getattr(self, key) and not self.lora:
                raise InputError(
                    "applies only to LoRA adapters. Set model.lora to their rank.", key
                )
        if self.hub_revision and isinstance(self.id, Path):
            raise InputError("is for the hub, but model.id is a folder.", "hub_revision")
        return self

    def prepare(self, dataset: Dataset) -> Dataset:
        """The texts as this model's tokenizer reads them, with the model's weights beside them."""
        tokenizer_for(self, dataset.shape)
        assert dataset.texts
        base = load_pretrained(self.id, self.hub_revision)
        texts = dataset.texts._replace(most_tokens=min(dataset.texts.most_tokens, base.most_tokens))
        key = (dataset.fingerprint, dataset.class_names, base.digest(), texts.most_tokens)
        if known := _prepared.get(key):
            return known
        train, test = base.tokenizer.encode(texts)
        _prepared[key] = prepared = replace(
            dataset, x_train=train, x_test=test, tokenizer=base.tokenizer, pretrained=base
        )
        return prepared

    def build(self, data: DataShape) -> nn.Module:
        import transformers

        base = data.pretrained
        assert base, "the data must come from `prepare`"
        config = transformers.CONFIG_MAPPING[base.config["model_type"]].from_dict(dict(base.config))
        config.num_labels, config.use_cache = data.classes, False
        kinds: Any = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
        if type(config) not in kinds:
            raise InputError(f"transformers has no text classifier for {config.model_type}.", "id")
        tensors = {name: as_tensor(array) for name, array in base.arrays().items()}
        if not self.lora:
            check_parameters(sum(tensor.numel() for tensor in tensors.values()))
        with quiet_transformers():
            # It takes these tensors as they are, so all networks of a process share one base.
            # Kernels from the hub would be chosen for the CPU, and promise no repeatable bits.
            model = kinds[type(config)].from_pretrained(
                None, config=config, state_dict=tensors, use_kernels=False
            )
        model = self._with_adapters(model, base) if self.lora else model
        return Classifier(model, base.tokenizer.pad, self.dropout)

    def _with_adapters(self, model: Any, base: Pretrained) -> nn.Module:
        import peft
        from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as USUAL

        assert self.lora
        names = [name for name, _ in model.base_model.named_modules()]
        for target in self.targets:
            if not any(f".{name}".endswith(f".{target}") for name in names):
                ends = {name.rpartition(".")[2] for name in names if name}
                raise InputError(
                    f"there is no layer '{target}'. {suggestion(target, ends)}", "targets"
                )
        # What the checkpoint lacks starts anew, so it trains and is saved: the head, or a pooler.
        new = [
            name
            for name, child in model.named_children()
            if child is not model.base_model and [*child.parameters()]
        ]
        own = dict(model.base_model.named_parameters())
        new += sorted({name.partition(".")[0] for name in own.keys() - base.places.keys()})
        targets = list(self.targets or USUAL.get(model.config.model_type, ()))
        ends_of_targets = tuple(f".{target}.weight" for target in targets) or ".weight"
        adapted = (w for name, w in own.items() if f".{name}".endswith(ends_of_targets))
        check_parameters(self.lora * sum(sum(w.shape) for w in adapted if w.dim() == 2))
        settings = peft.LoraConfig(
            task_type="SEQ_CLS",
            r=self.lora,
            lora_alpha=self.alpha or 2 * self.lora,  # type: ignore[arg-type]
            target_modules=targets or "all-linear",
            modules_to_save=new,
        )
        if self.freeze_a:  # the same for all seeds, or `init` would pair it with another's B
            torch.default_generator.manual_seed(0)
        with warnings.catch_warnings(action="ignore"):  # of settings that it corrects itself
            model = peft.get_peft_model(model, settings)
        for name, weight in model.named_parameters():
            if self.freeze_a and ("lora_A" in name or "lora_embedding_A" in name):
                weight.requires_grad_(False)
        return model

    def saved_files(self, module: nn.Module, dataset: Dataset) -> dict[str, bytes]:
        """As `save_pretrained` writes them, by name: under `lora` the adapter, without the base."""
        model: Any = module.model
        base = dataset.pretrained
        assert base
        for weight in model.parameters():
            if weight.requires_grad:  # safetensors takes no views of one vector
                weight.data = weight.data.clone()
        model.config.id2label = dict(enumerate(dataset.class_names))
        model.config.label2id = {name: index for index, name in enumerate(dataset.class_names)}
        with TemporaryDirectory() as scratch, quiet_transformers():
            if self.lora:
                adapter = model.peft_config["default"]
                adapter.base_model_name_or_path, adapter.revision = str(self.id), base.commit
            # peft would ask the hub whether the embeddings have grown.
            model.save_pretrained(scratch, **{"save_embedding_layers": False} if self.lora else {})
            saved = (file for file in Path(scratch).iterdir() if file.suffix != ".md")
            return {file.name: file.read_bytes() for file in saved}


class Classifier(nn.Module):
    """Maps padded token ids to logits, and cuts off most of the padding before the model."""

    def __init__(self, model: nn.Module, pad: int, dropout: bool) -> None:
        super().__init__()
        self.model, self.pad, self.dropout = model, pad, dropout
        self.splits_batches = True
        self.train()

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self.model.train(mode and self.dropout)
        return self

    def forward(self, x: Tensor) -> Tensor:
        places = torch.arange(1, x.shape[1] + 1, device=x.device)
        lengths = ((x != self.pad) * places).amax(dim=1).clamp_(min=1)
        mask = (places <= lengths[:, None]).long()
        if x.is_cuda or not self.splits_batches:
            return self._logits(x, mask, int(lengths.max()))
        lengths, order = lengths.sort(descending=True, stable=True)
        parts = [
            self._logits(x[order[run]], mask[order[run]], int(lengths[run.start]))
            for run in runs_of_like_length(lengths.tolist())
        ]
        return torch.cat(parts)[order.argsort()]

    def _logits(self, x: Tensor, mask: Tensor, length: int) -> Tensor:
        x, mask = x[:, :length].contiguous(), mask[:, :length].contiguous()
        return self.model(input_ids=x, attention_mask=mask).logits


def runs_of_like_length(lengths: list[int]) -> Iterator[slice]:
    """Splits falling lengths into runs, wherever that saves more padding than a pass costs."""
    waiting = [slice(0, len(lengths))]
    while waiting:
        run = waiting.pop()
        cuts = range(run.start, run.stop)
        saved, cut = max(((lengths[run.start] - lengths[at]) * (run.stop - at), at) for at in cuts)
        if saved > TOKENS_WORTH_A_PASS:
            waiting += [slice(cut, run.stop), slice(run.start, cut)]
        else:
            yield run


@contextmanager
def whole_batches(module: nn.Module) -> Iterator[None]:
    """Inside, each layer runs once for a batch, and attention can be differentiated twice."""
    classifiers = [layer for layer in module.modules() if isinstance(layer, Classifier)]
    for each in classifiers:
        each.splits_batches = False
    try:
        with sdpa_kernel(SDPBackend.MATH) if classifiers else nullcontext():
            yield
    finally:
        for each in classifiers:
            each.splits_batches = True
