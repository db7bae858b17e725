"""A second device that computes on the CPU, and refuses the mixtures of devices that CUDA refuses.

It is torch's spare backend, with tensors in the host's memory. A backend cannot be removed, so
`install` is for a process of its own. Its random draws are the CPU's, so its figures are too.
"""

from functools import cache, partial
from itertools import compress
from numbers import Number

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._C import Generator as HostGenerator
from torch.library import Library, fallthrough_kernel, get_kernel
from torch.utils import backend_registration

NAME = "mock"
aten = torch.ops.aten
_ON_CPU = DispatchKeySet(DispatchKey.CPU)
# Their CPU kernels touch no values, so they serve any device.
_VIEWS = {
    "as_strided",
    "view",
    "_reshape_alias",
    "unfold",
    "view_as_real",
    "view_as_complex",
    "set",
}
# Beside the operations that have a CPU kernel, these are run in one piece.
_COMPOSITES = {"convolution", "_convolution", "convolution_backward", "copy_", "_to_copy", "clone"}
_CROSS_DEVICES = {"copy", "_to_copy"}
_TAKE_CPU_INDICES = {"index", "index_put", "_index_put_impl"}
# As the pointwise operations do, these take a CPU tensor with no dimensions for a number.
_TAKE_NUMBERS = {"fill", "masked_fill", "index_fill", "where", *_TAKE_CPU_INDICES}
_NEED_FLOATS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot", "convolution"}
# Kernels stay registered only for as long as their library lives.
_libraries = []
# The device's, by address: a kernel is handed a new Python object for the same generator.
_generators = {}
_refused_in_backward = []


class WrongDeviceError(BaseException):
    """Not an `Exception`, so that no fall-back in the code under test can hide it."""


class _AnyGenerator(type(HostGenerator)):
    def __call__(cls, device="cpu"):
        if torch.device(device).type != NAME:
            return HostGenerator(device)
        made = super().__call__()
        return _generators.setdefault(made._cdata, made)

    def __instancecheck__(cls, value):
        return isinstance(value, HostGenerator)


class _Generator(HostGenerator, metaclass=_AnyGenerator):
    """Stands in for `torch.Generator`. Only a generator for the mock device is of this type."""

    @property
    def device(self):
        return torch.device(NAME, 0)


class _Module(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to CUDA."""

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


def _refuse(message):
    """Raise, but only once any backward pass has ended: an exception in one aborts the process."""
    if torch._C._current_graph_task_id() == -1:
        raise WrongDeviceError(message)
    _refused_in_backward.append(f"in a backward pass, {message}")


def _backward(*given, run=torch.autograd._engine_run_backward, **named):
    gradients = run(*given, **named)
    if _refused_in_backward:
        first, _refused_in_backward[:] = _refused_in_backward[0], []
        _refuse(first)
    return gradients


def _is_device_generator(value):
    return isinstance(value, HostGenerator) and value._cdata in _generators


def _device_storage(host):
    device = torch.device(NAME, 0)
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), device, host.nbytes())
    storage.host = host
    return storage


def _cloned_storage(storage, clone=torch.UntypedStorage.clone):
    """Copy a storage, as `deepcopy` does. The device has no allocator of its own."""
    return _device_storage(clone(storage.host)) if hasattr(storage, "host") else clone(storage)


def _point_at(tensor, host):
    place = (
        _device_storage(host.untyped_storage()),
        host.storage_offset(),
        host.shape,
        host.stride(),
    )
    aten.set_.source_Storage_storage_offset.redispatch(_ON_CPU, tensor, *place)
    return tensor


def _to_host(value):
    """Return a CPU tensor on the same memory. Other arguments are converted likewise."""
    if isinstance(value, Tensor) and not value.is_cpu:
        place = value.untyped_storage().host, value.storage_offset(), value.shape, value.stride()
        host = torch.empty(0, dtype=value.dtype, device="cpu").set_(*place)
        return host.conj() if value.is_conj() else host
    if isinstance(value, list | tuple):
        return [_to_host(each) for each in value]
    if _is_device_generator(value):
        return value.clone_state()
    return torch.device("cpu") if isinstance(value, torch.device) else value


def _to_device(value):
    if isinstance(value, Tensor):
        return _point_at(torch._C._acc.create_empty_tensor((0,), value.dtype), value)
    return type(value)(map(_to_device, value)) if isinstance(value, list | tuple) else value


def _is_written(argument):
    return argument.alias_info is not None and argument.alias_info.is_write


def _check(operation, name, argument, value):
    """Raise where CUDA would, for an argument of an operation that runs on the device."""
    if isinstance(value, HostGenerator) and not _is_device_generator(value):
        _refuse(f"{operation} is on the device, and its generator on the CPU")
    if isinstance(value, list | tuple):
        for each in value:
            _check(operation, name, argument, each)
    if not isinstance(value, Tensor) or name in _CROSS_DEVICES:
        return
    if name in _NEED_FLOATS and not (value.is_floating_point() or value.is_complex()):
        _refuse(f"CUDA has no {operation} for {value.dtype}")
    if not value.is_cpu or (name in _TAKE_CPU_INDICES and argument.name == "indices"):
        return
    takes_numbers = name in _TAKE_NUMBERS or torch.Tag.pointwise in operation.tags
    if value.ndim or not takes_numbers or _is_written(argument):
        _refuse(f"{operation} is on the device, and its `{argument.name}` on the CPU")


def _device_kernel(operation, name):
    schema = operation._schema
    by_name = {each.name: each for each in schema.arguments}
    tensors = [each.type == torch.TensorType.get() for each in schema.arguments]

    def run(*given, **named):
        arguments = [*schema.arguments[: len(given)], *map(by_name.get, named)]
        values, written = [*given, *named.values()], []
        for argument, value in zip(arguments, values, strict=True):
            _check(operation, name, argument, value)
        hosted = _to_host(values)
        # torch hands over a number where it had wrapped one as a tensor.
        unwrapped = any(isinstance(each, Number) for each in compress(given, tensors))
        call = operation.overloadpacket if unwrapped else operation
        found = call(*hosted[: len(given)], **dict(zip(named, hosted[len(given) :], strict=True)))
        for argument, value, host in zip(arguments, values, hosted, strict=True):
            if _is_device_generator(value):
                value.set_state(host.get_state())
            elif isinstance(value, Tensor) and _is_written(argument):
                resized = (host.shape, host.data_ptr()) != (value.shape, value.data_ptr())
                written.append(_point_at(value, host) if resized else value)
        if schema.returns and schema.returns[0].alias_info:
            return written[0] if len(schema.returns) == 1 else tuple(written)
        return found if named.get("device") == torch.device("cpu") else _to_device(found)

    def unobserved(*given, **named):
        with torch._C.DisableTorchFunction():
            return run(*given, **named)

    return unobserved


def _random_cpu_kernel(operation):
    kernel = get_kernel(operation, "CPU")

    def run(keys, *given, **named):
        if any(map(_is_device_generator, [*given, *named.values()])):
            _refuse(f"{operation} is on the CPU, and its generator on the device")
        return kernel.call_boxed(keys, *given, **named)

    return run


def _autocast_kernel(operation):
    def run(*given):
        dtype = torch.get_autocast_dtype(NAME)
        with torch.autocast(NAME, enabled=False):
            return operation(*(x.to(dtype) if isinstance(x, Tensor) else x for x in given))

    return run


@cache
def install():
    """Add the device to torch, and return it."""
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Module())
    kernels, fallbacks = Library("aten", "IMPL"), Library("_", "IMPL")
    _libraries.extend([kernels, fallbacks])
    for full in torch._C._dispatch_get_all_op_names():
        space, _, own = full.partition("::")
        on_cpu = torch._C._dispatch_has_kernel_for_dispatch_key(full, "CPU")
        if space != "aten" or not (on_cpu or own in _COMPOSITES):
            continue
        packet, _, overload = own.partition(".")
        operation, name = getattr(getattr(aten, packet), overload or "default"), packet.rstrip("_")
        if name in _VIEWS:
            kernels.impl(own, partial(operation.redispatch, _ON_CPU), "PrivateUse1")
        else:
            kernels.impl(own, _device_kernel(operation, name), "PrivateUse1")
        if any(each.name == "generator" for each in operation._schema.arguments):
            kernels.impl(own, _random_cpu_kernel(operation), "CPU", with_keyset=True)
    fallbacks.fallback(fallthrough_kernel, "AutocastPrivateUse1")
    for operation in (aten.conv2d.default, aten.linear.default):
        kernels.impl(operation, _autocast_kernel(operation), "AutocastPrivateUse1")
    torch.Generator, torch.UntypedStorage.clone = _Generator, _cloned_storage
    torch.autograd._engine_run_backward = _backward
    return torch.device(NAME, 0)
