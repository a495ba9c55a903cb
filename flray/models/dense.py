"""Recognises a stack of linear layers with ReLUs between them, for which there are fast paths."""

from torch import nn

from flray.hooks import is_hooked
from flray.tasks.logits import as_logits


def linear_layers(module: nn.Module) -> list[nn.Linear] | None:
    """None unless the module is exactly Flatten, Linear, (ReLU, Linear)..., all trainable."""
    if type(module) is not nn.Sequential:
        return None
    layers = list(module)
    expected = [nn.Flatten, nn.Linear, *[nn.ReLU, nn.Linear] * (len(layers) // 2 - 1)]
    if list(map(type, layers)) != expected or any(map(is_altered, (module, *layers))):
        return None
    linear = [layer for layer in layers if isinstance(layer, nn.Linear)]
    own = [tensor for layer in linear for tensor in (layer.weight, layer.bias)]
    trainable = [tensor for tensor in module.parameters() if tensor.requires_grad]
    is_whole = list(map(id, trainable)) == list(map(id, own)) and not list(module.buffers())
    flattens_samples = (layers[0].start_dim, layers[0].end_dim) == (1, -1)
    return linear if is_whole and flattens_samples and linear[-1].out_features > 1 else None


def is_altered(module: nn.Module) -> bool:
    """Whether a hook may change what it computes. flray's own leaves two or more logits alone."""
    if any(each is not None and each._backward_hooks for each in module._parameters.values()):
        return True
    return is_hooked(module, harmless=as_logits)
