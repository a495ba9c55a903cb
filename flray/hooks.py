"""Finds hooks on a torch module, which a fast path that computes in its place would skip."""

from torch import nn


def is_hooked(module: nn.Module, harmless: object = None) -> bool:
    """Whether it has a hook or a replaced `forward`. The forward hook `harmless` does not count."""
    if module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks:
        return True
    hooks = (getattr(hook, "func", hook) for hook in module._forward_hooks.values())
    return "forward" in vars(module) or any(hook is not harmless for hook in hooks)
