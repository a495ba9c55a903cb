"""A pretend CUDA device: it computes on the CPU, and refuses what a GPU would refuse.

Each storage carries a note of where it lies. One mode sees Python's calls, and answers for
`.device`, `.to` and NumPy. Another sees each kernel, the backward pass's too, and checks its
arguments. It knows nothing of a GPU's rounding, memory, streams or speed.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

GPU, HOST = "cuda", "cpu"
OPEN = "open"  # torch's C++ made it from no tensor, for a device that cannot be seen from here

ANSWERS = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
TAKE_NO_HOST_SCALAR = {"cat", "stack", "equal"}
WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "bincount"}
PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "addmv"}
RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
ATTENTION = {"scaled_dot_product_attention", "multi_head_attention_forward"}
# Of those that `torch.use_deterministic_algorithms` lists as having no deterministic form.
UNREPEATABLE = {
    "aten.median.dim",
    "aten.histc.default",
    "aten._adaptive_avg_pool2d_backward.default",
    "aten.adaptive_max_pool2d_backward.default",
    "aten.reflection_pad2d_backward.default",
    "aten.upsample_bilinear2d_backward.default",
    "aten.grid_sampler_2d_backward.default",
    "aten.nll_loss2d_forward.default",
}

unwatched = torch._C.DisableTorchFunction


class Refused(BaseException):
    """No `except Exception` of the code under test can hide it."""


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor) and not is_lazy(value):
            found += [value] if value.layout == torch.strided and not value.is_meta else []
        elif isinstance(value, list | tuple):
            found += tensors_in(*value)
    return found


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "place", HOST)


def put(tensor, place):
    tensor.untyped_storage().place = place
    return tensor


def refuse_in_a_capture(what):
    if Graph.capturing:
        raise Refused(f"{what} waits for the GPU during the capture of a graph")


class Graph:
    """A replay repeats the kernels on the same memory, and none of the Python around them."""

    capturing = None

    def __init__(self):
        self.kernels, self.before = [], {}

    def pool(self):
        return (0, 0)

    @contextmanager
    def capture(self, pool=None):
        Graph.capturing = self
        try:
            yield
        finally:
            Graph.capturing = None
            with unwatched(), torch._C._DisableTorchDispatch():
                for storage, content in self.before.items():  # a real capture computes nothing
                    storage.copy_(content)

    def replay(self):
        with unwatched(), torch._C._DisableTorchDispatch(), torch.no_grad():
            for kernel, args, kwargs, targets in self.kernels:
                results = tensors_in(kernel(*args, **kwargs))
                for index, storage in targets.items():
                    storage.copy_(results[index].untyped_storage())


class Kernels(TorchDispatchMode):
    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        with unwatched():
            kwargs = kwargs or {}
            if kernel.overloadpacket is torch.ops.aten.set_:  # the storage brings its own place
                return kernel(*args, **kwargs)
            given = tensors_in(*args, *kwargs.values())
            places = set(map(place_of, given))
            place = GPU if GPU in places else HOST if HOST in places else OPEN
            if place == GPU:
                check(kernel, args, kwargs, given)
            graph = Graph.capturing if place != HOST else None
            storages = {tensor.untyped_storage() for tensor in given}
            if graph:
                graph.before |= {each: each.clone() for each in storages - graph.before.keys()}
            result, new = kernel(*args, **kwargs), {}
            for index, tensor in enumerate(tensors_in(result)):
                if tensor.untyped_storage() not in storages:
                    new[index] = put(tensor, place).untyped_storage()
                elif place == GPU and place_of(tensor) == OPEN:
                    put(tensor, GPU)
            if graph and torch.Tag.inplace_view not in kernel.tags:
                graph.kernels.append((kernel, args, kwargs, new))
            return result


def check(kernel, args, kwargs, given):
    """Of a kernel that has an argument on the GPU."""
    name = kernel.overloadpacket.__name__
    strays = [tensor for tensor in given if place_of(tensor) == HOST]
    if name == "copy_":
        if strays:
            refuse_in_a_capture("a copy")
        return
    if name in INDEXING:
        indices = tensors_in(args[1])
        if any(each.dtype == torch.bool or place_of(each) == HOST for each in indices):
            refuse_in_a_capture("such an index")
        if place_of(args[0]) != HOST:
            strays = [each for each in strays if not any(each is index for index in indices)]
    written = args[0] if name.endswith("_") else kwargs.get("out")
    if any(each.dim() or each is written or name in TAKE_NO_HOST_SCALAR for each in strays):
        raise Refused(f"{kernel} got tensors on two devices")
    if name in WAITING:
        refuse_in_a_capture(kernel)
    if name in PRODUCTS and not given[0].is_floating_point():
        raise Refused(f"{kernel} is not implemented for integers")
    if str(kernel) in UNREPEATABLE:
        raise Refused(f"{kernel} is not deterministic")


class Transfer(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, target):
        refuse_in_a_capture("a copy")
        context.source = place_of(tensor)
        return put(tensor.clone(), target)

    @staticmethod
    def backward(context, gradient):
        return Transfer.apply(gradient, context.source), None


def moved(tensor, target):
    if place_of(tensor) == OPEN:
        return put(tensor, target)
    return tensor if place_of(tensor) == target else Transfer.apply(tensor, target)


def destination(value):
    if isinstance(value, Tensor):
        return "meta" if value.is_meta else GPU if place_of(value) == GPU else HOST
    return torch.device(value).type if isinstance(value, str | torch.device) else None


def converted(name, tensor, args, kwargs):
    """What `to`, `type_as`, `cpu` or `cuda` gives."""
    if name in (GPU, HOST):
        return moved(tensor, name)
    target = destination(kwargs.get("device"))
    if args and destination(args[0]):
        target = destination(args[0])
        args = (args[0].dtype if isinstance(args[0], Tensor) else HOST, *args[1:])
    result = tensor.to(*args, **kwargs | ({"device": HOST} if "device" in kwargs else {}))
    if target == "meta":
        return result.to(target)
    return moved(result, target) if target else result


class Calls(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        own = args and isinstance(args[0], Tensor) and tensors_in(args[0])
        on_gpu = bool(own) and place_of(args[0]) == GPU
        if on_gpu and name == "__get__" and function.__self__.__name__ in ANSWERS:
            return ANSWERS[function.__self__.__name__]
        if name in ("__get__", "__set__", "_parse_to"):
            return function(*args, **kwargs)
        if on_gpu and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise Refused("NumPy cannot read a tensor on the GPU")
        if on_gpu and name == "tolist":
            refuse_in_a_capture(name)
        if own and name in ("to", "type_as", GPU, HOST):
            return converted(name, args[0], args[1:], kwargs)
        target = destination(kwargs.get("device"))
        if on_gpu and name in ("new_tensor", "__deepcopy__"):
            target = target or GPU
        if kwargs.get("generator") and (target == GPU or (on_gpu and not target)):
            raise Refused("a generator of the CPU cannot draw on the GPU")
        if target == GPU and "device" in kwargs:
            kwargs = kwargs | {"device": HOST}
        result = function(*args, **kwargs)
        if name == "__deepcopy__" and own:
            return put(result, target or HOST)
        if target in (GPU, HOST) and isinstance(result, Tensor):
            return moved(result, target)
        for tensor in tensors_in(result):
            if place_of(tensor) == OPEN:
                given = tensors_in(*args, *kwargs.values())
                put(tensor, GPU if GPU in map(place_of, given) else HOST)
        if on_gpu and name in RECURRENT | ATTENTION:
            limit_the_backward_pass(name, args, tensors_in(result))
        return result


def limit_the_backward_pass(name, args, results):
    """As the kernels do that CUDA would have chosen."""
    flags = torch.backends.cuda
    fused = flags.flash_sdp_enabled, flags.mem_efficient_sdp_enabled, flags.cudnn_sdp_enabled

    def of_attention(gradient):
        raise Refused("the backward pass of fused attention is not deterministic")

    def of_cudnn(gradient):
        is_packed = isinstance(args[3], list)
        if not args[7 if is_packed else 6]:
            raise Refused("cuDNN takes an RNN's backward pass only in training mode")
        if torch.is_grad_enabled():
            raise Refused("cuDNN has no second derivative of an RNN")

    for result in (each for each in results if each.requires_grad):
        if name in RECURRENT and torch.backends.cudnn.enabled:
            result.register_hook(of_cudnn)
        elif name in ATTENTION and any(is_on() for is_on in fused):
            result.register_hook(of_attention)


def flatten_parameters(layer):
    """cuDNN moves the weights into memory of its own."""
    for weight in layer.parameters():
        if weight.is_cuda and torch.backends.cudnn.enabled:
            weight.data = weight.data.clone()


@contextmanager
def pretend_cuda():
    fork_rng, autocast = torch.random.fork_rng, torch.autocast
    replaced = [
        (torch.cuda, "CUDAGraph", Graph),
        (torch.cuda, "graph", Graph.capture),
        (torch.cuda, "get_device_name", lambda device=None: "pretend"),
        (torch.cuda, "manual_seed", lambda seed: None),
        (torch.random, "fork_rng", lambda devices=None: fork_rng([])),
        (torch, "autocast", lambda device_type, *a, **k: autocast(HOST, *a, **k)),
        (nn.RNNBase, "flatten_parameters", flatten_parameters),
    ]
    with ExitStack() as stack:
        for replacement in replaced:
            stack.enter_context(patch.object(*replacement))
        with Kernels(), Calls():
            yield
