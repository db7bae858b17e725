"""Put a model in eval mode, see what changes in it, and put it back as it was found."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parameter import is_lazy

from shiftproof.core.adapter.submodules import attributes_of, dotted, members_of
from shiftproof.core.errors import InputError

_ABSENT = object()


class _SavedTensor:
    """A tensor's values, its gradient and whether it needs one."""

    def __init__(self, tensor: Tensor, name: str) -> None:
        self.tensor, self.name = tensor, name
        self.requires_grad = tensor.requires_grad
        self._grad = tensor.grad
        # Writes through `data` leave a graph that the caller is yet to differentiate valid.
        self._data = tensor.data
        comparable = tensor.layout == torch.strided and not tensor.is_meta
        self._values = tensor.data.to("cpu", copy=True) if comparable else None

    def changed(self) -> bool:
        if self._values is None:
            return False
        now, before = self.tensor.data.cpu(), self._values
        if (now.shape, now.dtype) != (before.shape, before.dtype):
            return True
        return not torch.equal(now, before) and bool(
            ((now != before) & (now.isfinite() | before.isfinite())).any()
        )

    def restore(self) -> None:
        if self._values is not None and self.changed():
            self.tensor.data = self._data.copy_(self._values)
        self.tensor.requires_grad_(self.requires_grad)
        self.tensor.grad = self._grad


class _SavedModule:
    """A module's mode, and what each of its names refers to."""

    def __init__(self, module: nn.Module, name: str) -> None:
        self.module, self.name = module, name
        self.training: bool | None = getattr(module, "training", None)  # a frozen script has none
        self.attributes = attributes_of(module)
        tables: tuple[Any, ...] = (module._parameters, module._buffers)
        self.tables = [(table, dict(table.items())) for table in tables]

    def tensors(self) -> Iterator[tuple[Any, str, Tensor]]:
        """Yield each tensor with the table that holds it, and its name there."""
        for table, saved in (*self.tables, (vars(self.module), self.attributes)):
            yield from ((table, key, each) for key, each in saved.items() if torch.is_tensor(each))

    def restore(self, *, attributes: bool) -> None:
        for table, saved in self.tables:
            _put_back(table, dict(table.items()), saved)
        if attributes:
            _put_back(vars(self.module), attributes_of(self.module), self.attributes)
        if self.training is None:
            vars(self.module).pop("training", None)
        else:
            self.module.training = self.training


class ModelState:
    """A model and all its members as they were found."""

    def __init__(self, model: nn.Module) -> None:
        self._modules: dict[nn.Module, _SavedModule] = {}
        self._tensors: dict[int, _SavedTensor] = {}
        # Tensors made under `inference_mode` can have no part in a gradient. Copies stand in.
        self._copies: dict[int, Tensor] = {}
        # Modules whose `train` sets no mode, as an exported one's or a training loop of that name.
        self._without_train: set[nn.Module] = set()
        self.frozen = False
        self._save(model, "")

    @property
    def modules(self) -> list[nn.Module]:
        return list(self._modules)

    def holds(self, value: object) -> bool:
        """Return whether this is one of the model's tensors, or a view of one."""
        base = getattr(value, "_base", None)
        return id(value) in self._tensors or id(base) in self._tensors

    def prepare(self) -> None:
        """Put every module in eval mode, and set the weights' gradients aside."""
        self._prepare(list(self._modules.values()))

    def freeze(self, frozen: bool) -> None:
        """Turn `requires_grad` off, or back to what it was."""
        self.frozen = frozen
        for saved in self._tensors.values():
            saved.tensor.requires_grad_(saved.requires_grad and not frozen)

    @contextmanager
    def adopting(self) -> Iterator[None]:
        """Take in any other module that runs, such as a global one, just before it does."""
        thread = threading.get_ident()

        def adopt(module: nn.Module, _: object) -> None:
            if module not in self._modules and threading.get_ident() == thread:
                self._prepare(self._save(module, type(module).__name__))

        with register_module_forward_pre_hook(adopt), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*global hooks on modules")
            yield

    def changed_tensors(self) -> list[str]:
        """Return the names of the weights and buffers that are not as they were found."""
        names = [saved.name for saved in self._tensors.values() if saved.changed()]
        for saved in self._modules.values():
            for table, before in saved.tables:
                keys = self._rebound(dict(table.items()), before)
                names += [dotted(saved.name, key) for key in keys]
        return names

    def changed_attributes(self) -> list[str]:
        return [
            dotted(saved.name, key)
            for saved in self._modules.values()
            for key in self._rebound(attributes_of(saved.module), saved.attributes)
            if key != "training"
        ]

    def restore(self, *, attributes: bool = False) -> None:
        """Put back weights, buffers, modes, gradients and `requires_grad`.

        Other attributes keep what a call left there, as after any call, unless `attributes` is
        set or a tensor changed: one such as LoRA's `merged` may describe that tensor.
        """
        attributes = attributes or bool(self.changed_tensors())
        for saved in self._modules.values():
            module, training = saved.module, saved.training
            if (
                training is not None
                and module.training != training
                and module not in self._without_train
            ):
                with suppress(Exception):  # the flags below are set whatever `train` does
                    module.train(training)
        for saved in self._modules.values():
            saved.restore(attributes=attributes)
            for table, key, tensor in saved.tensors():
                if id(tensor) in self._copies:
                    table[key] = tensor
        for tensor_state in self._tensors.values():
            tensor_state.restore()

    def _save(self, model: nn.Module, name: str) -> list[_SavedModule]:
        members = members_of(model, name).items()
        added = [_SavedModule(each, path) for each, path in members if each not in self._modules]
        for saved in added:
            for _, key, tensor in saved.tensors():
                self._save_tensor(tensor, dotted(saved.name, key))
        self._modules.update((saved.module, saved) for saved in added)
        return added

    def _save_tensor(self, tensor: Tensor, name: str) -> None:
        if is_lazy(tensor) or (tensor.is_meta and isinstance(tensor, nn.Parameter)):
            raise InputError(f"The model's {name} has no values yet. Load its weights first.")
        if tensor.is_inference():
            if id(tensor) not in self._copies:
                copy = tensor.detach().clone()
                is_weight = isinstance(tensor, nn.Parameter)
                self._copies[id(tensor)] = nn.Parameter(copy, False) if is_weight else copy
            tensor = self._copies[id(tensor)]
        if tensor.is_leaf and id(tensor) not in self._tensors:
            self._tensors[id(tensor)] = _SavedTensor(tensor, name)

    def _prepare(self, modules: list[_SavedModule]) -> None:
        for saved in modules:
            for table, key, tensor in saved.tensors():
                if id(tensor) in self._copies:
                    table[key] = self._copies[id(tensor)]
                elif tensor.is_leaf:
                    tensor.grad = None
        # A registered module's mode is its parent's to set: it may keep dropout on by design.
        children = {child for saved in modules for child in saved.module.children()}
        for root in (saved.module for saved in modules if saved.module not in children):
            if any(getattr(each, "training", False) for each in root.modules()):
                self._set_eval(root)

    def _set_eval(self, module: nn.Module) -> None:
        """Set eval mode through the module's own `eval`, where it has one that works."""
        with suppress(NotImplementedError, TypeError):
            module.eval()
            if not module.training:
                return
        if module.training:
            self._without_train.add(module)
        module.training = False
        for child in module.children():
            self._set_eval(child)

    def _rebound(self, now: dict[str, Any], before: dict[str, Any]) -> Iterator[str]:
        for key in now | before:
            was = before.get(key, _ABSENT)
            if now.get(key, _ABSENT) is not self._copies.get(id(was), was):
                yield key


def _put_back(table: Any, now: dict[str, Any], before: dict[str, Any]) -> None:
    for key in now.keys() - before.keys():
        del table[key]
    for key, value in before.items():
        if now.get(key, _ABSENT) is not value:
            table[key] = value
