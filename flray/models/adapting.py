"""Makes a module as people write it into one that flray can train: inputs in, logits out."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.parameter import is_lazy

from flray.errors import InputError
from flray.models.endings import Activation, ending_of, logits_from
from flray.models.scaling import WIDE

FROZEN = "_flray_frozen"
LOGIT_NAMES = ("logits", "logit", "out", "output")


def adapt(module: nn.Module, example: Tensor, classes: int) -> list[str]:
    """In place. Returns what it did that changes how a module without faults trains."""
    _freeze(module)
    _build_lazy_layers(module, example)
    endings = _endings(module, example, classes)
    module.register_forward_hook(partial(_as_logits, classes, endings))
    held = (layer for layer in module.modules() if hasattr(layer, FROZEN))
    has_modes = any(isinstance(e, _DropoutNd) or [*e.buffers()] for h in held for e in h.modules())
    done = {
        "frozen layers stay frozen": has_modes,
        "weights stay tied": _retie(module),
        "probabilities become logits": any(endings.values()),
    }
    return [what for what, was_needed in done.items() if was_needed]


def is_exported(module: nn.Module) -> bool:
    """As `mlflow.pytorch.load_model` returns one: its mode was fixed when it was saved."""
    return isinstance(module, torch.fx.GraphModule) and "train" in vars(module)


def frozen_buffers(module: nn.Module) -> set[Tensor]:
    held = (layer for layer in module.modules() if hasattr(layer, FROZEN))
    return {buffer for layer in held for buffer in layer.buffers()}


def _build_lazy_layers(module: nn.Module, example: Tensor) -> None:
    for trains in (False, True):  # an auxiliary head runs only in training
        if any(map(is_lazy, (*module.parameters(), *module.buffers()))):
            before = {buffer: buffer.clone() for buffer in module.buffers() if not is_lazy(buffer)}
            module.train(trains)
            with torch.no_grad():
                module(example)
                for buffer, value in before.items():
                    buffer.copy_(value)


def _freeze(module: nn.Module) -> None:
    """A layer that was built frozen stays in eval mode, whoever calls `train`."""
    for layer in list(_frozen_as_built(module, parent_trains=False)):
        _hold(layer)
    module.train()  # its own `train` may keep some in eval mode
    for layer in module.modules():
        is_constant = type(layer).__name__.startswith("FrozenBatchNorm")
        if is_constant or (isinstance(layer, _NormBase) and not layer.training):
            _hold(layer)


def _frozen_as_built(layer: nn.Module, parent_trains: bool) -> Iterator[nn.Module]:
    """Eval mode alone says little: that is how pretrained models come."""
    weights = [*layer.parameters()]
    is_fixed = bool(weights) and not any(weight.requires_grad for weight in weights)
    is_singled_out = parent_trains and isinstance(layer, _NormBase)
    if is_exported(layer) or (not layer.training and (is_fixed or is_singled_out)):
        yield layer
    else:
        for child in layer.children():
            yield from _frozen_as_built(child, layer.training)


def _hold(layer: nn.Module) -> None:
    stay = partial(_stay, layer)
    vars(layer).update({FROZEN: True, "train": stay, "eval": stay})


def _stay(layer: nn.Module, mode: bool = False) -> nn.Module:
    return layer


def _retie(module: nn.Module) -> bool:
    """Weights that share memory but are two Parameters would drift apart in the flat vector."""
    by_memory: dict[int, dict[str, nn.Parameter]] = {}
    for name, weight in module.named_parameters():
        if weight.numel() and not is_lazy(weight):
            by_memory.setdefault(weight.untyped_storage().data_ptr(), {})[name] = weight
    retied = False
    for sharers in by_memory.values():
        for (first, a), (second, b) in combinations(sharers.items(), 2):
            if a.data_ptr() != b.data_ptr() or not (a.requires_grad or b.requires_grad):
                continue
            if (a.shape, a.stride()) != (b.shape, b.stride()):
                raise InputError(
                    f"{first} and {second} share memory in two shapes, and would drift apart. "
                    "Keep one Parameter, and reshape or transpose it in `forward`.",
                    "model",
                )
            owner, _, key = second.rpartition(".")
            setattr(module.get_submodule(owner), key, module.get_parameter(first))
            retied = True
    return retied


def _endings(module: nn.Module, example: Tensor, classes: int) -> dict[bool, Activation | None]:
    """By mode, since some models apply their softmax only outside training."""
    endings = {}
    if len(example) == classes:  # a softmax over the batch would pass for one over the classes
        example = torch.cat([example, example[:1]])
    for trains in (False, True):
        try:
            # A copy, so that the trial leaves no trace in statistics or attributes.
            trial = deepcopy(module, {id(w): w for w in module.parameters() if not w.requires_grad})
            trial.train(trains)
            weights = [w for w in trial.parameters() if w.requires_grad and not is_lazy(w)]
            for tensor in (
                *weights,
                *(b for n, b in trial.named_buffers() if not n.endswith(WIDE)),
            ):
                tensor.data = tensor.data.float() if tensor.is_floating_point() else tensor.data
            with torch.enable_grad():
                output = trial(example.clone())
        except Exception:  # the check of the model meets the fault too, and explains it
            continue
        output = output if isinstance(output, Tensor) else _main_output(output, classes)
        if isinstance(output, Tensor) and output.shape[:1] == example.shape[:1]:
            with torch.enable_grad():
                endings[trial.training] = ending_of(output, [*weights])
    return endings


def _as_logits(
    classes: int,
    endings: dict[bool, Activation | None],
    module: nn.Module,
    inputs: tuple[Any, ...],
    output: Any,
) -> Any:
    """What it cannot make logits of, it leaves for the check of the model to refuse."""
    if not isinstance(output, Tensor):
        output = _main_output(output, classes)
    if ending := endings.get(module.training, endings.get(False)):
        output = logits_from(output, ending)
    if classes == 2 and isinstance(output, Tensor) and inputs and _is_one_logit(output, inputs[0]):
        # The cross-entropy of (0, z) is the binary cross-entropy of z.
        return nn.functional.pad(output.reshape(-1, 1), (1, 0))
    return output


def _is_one_logit(output: Tensor, x: Tensor) -> bool:
    return output.shape[1:] == (1,) or (output.dim() < 2 and output.numel() == x.shape[0])


def _main_output(output: Any, classes: int) -> Any:
    """Of those with the logits' shape, the one that is named as logits, or else the first."""
    fields = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
    fields = output._asdict() if hasattr(output, "_asdict") else fields
    listed = output if isinstance(output, list | tuple) else fields.values()
    tensors = [each for each in listed if isinstance(each, Tensor)]
    wide = [each for each in tensors if each.shape[1:] == (classes,)]
    single = [t for t in tensors if classes == 2 and t.dim() and t.shape[1:] in ((), (1,))]
    for named in (fields.get(name) for name in LOGIT_NAMES):
        if any(named is each for each in wide + single):
            return named
    is_a_dict_of_several = isinstance(output, Mapping) and len(wide or single) > 1
    if is_a_dict_of_several or (wide and single and single[0] is tensors[0]):
        raise InputError(
            "has several outputs that could be the logits. Return a dict with the key `logits`.",
            "model",
        )
    return next(iter(wide + single + tensors), output)
