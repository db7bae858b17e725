"""Planted faults. The mock device must refuse what a GPU refuses, and allow what it allows."""

# ruff: noqa: PT027 (a GPU's host may have no pytest)

import copy
import unittest

import torch
from torch import nn

from shiftproof.core import evaluate
from shiftproof.core.errors import InputError
from support.devices import DEVICE, IS_GPU, DeviceTest
from support.mock_device import WrongDeviceError

REFUSAL = RuntimeError if IS_GPU else WrongDeviceError

# Each is given a tensor on the device, and the same on the CPU.
REFUSED = {
    "a sum": lambda here, host: here + host,
    "a tensor of one value": lambda here, host: here * host[0, :1],
    "a product": lambda here, host: here @ host,
    "a new tensor with no device": lambda here, _: here + torch.randn(here.shape),
    "a concatenation": lambda here, host: torch.cat([here, host]),
    "a condition": lambda here, host: torch.where(host > 0, here, 0),
    "a gather": lambda here, host: here.gather(1, host.long()),
    "labels": lambda here, host: nn.functional.cross_entropy(here, host[0].long()),
    "a layer left behind": lambda here, _: nn.Conv1d(2, 2, 1)(here),
    "a running total": lambda here, _: torch.tensor(0.0).add_(here.sum()),
    "values put by index": lambda here, host: here.index_put_([host[0].long()], host),
    "the device's indices": lambda here, host: host[here.long()],
    "the device's mask": lambda here, host: host[here > 0],
    "a product of integers": lambda here, _: here.long() @ here.long(),
    "the CPU's generator": lambda here, _: here.normal_(generator=torch.Generator()),
    "the device's generator": lambda *_: torch.rand(2, generator=torch.Generator(DEVICE)),
}
ALLOWED = {
    "a number": lambda here, host: here * host[0, 0],
    "the CPU's indices": lambda here, host: here[host[0].long()],
    "the CPU's mask": lambda here, host: here[host > 0],
    "a copy": lambda here, host: here.copy_(2 * host),
    "a write through a view": lambda here, _: (here.T[0].add_(1), here)[1],
    "a deep copy": lambda here, _: (copy.deepcopy(here).zero_(), here)[1],
}


class Forgetful(nn.Linear):
    """Keeps a tensor that is not a buffer, which therefore does not move with the module."""

    def __init__(self):
        super().__init__(4, 2)
        self.mean = torch.zeros(4)

    def forward(self, images):
        return super().forward(images.flatten(1) - self.mean)


@unittest.skipIf(DEVICE.type == "cpu", "needs a second device")
class Rules(DeviceTest):
    def test_a_mixture_of_devices_is_refused(self):
        for name, fault in REFUSED.items():
            with self.subTest(name), self.assertRaises(REFUSAL):
                fault(torch.eye(2, device=DEVICE), torch.eye(2))

    def test_what_cuda_allows_gives_the_cpus_values(self):
        for name, use in ALLOWED.items():
            with self.subTest(name):
                found = use(torch.eye(2, device=DEVICE), torch.eye(2))
                assert found.device.type == DEVICE.type
                assert torch.equal(found.cpu(), use(torch.eye(2), torch.eye(2)))

    def test_numpy_cannot_read_the_device(self):
        with self.assertRaisesRegex(TypeError, "numpy"):
            torch.eye(2, device=DEVICE).numpy()

    def test_the_devices_generator_serves_the_device(self):
        generator = torch.Generator(DEVICE)
        draws = [
            torch.rand(2, 3, device=DEVICE, generator=each).tolist()
            for seed in (0, 0)
            for each in [generator.manual_seed(seed), generator]
        ]
        assert draws[0] != draws[1]
        assert draws[:2] == draws[2:]

    def test_a_fault_in_a_backward_pass_is_refused(self):
        here = torch.ones(2, device=DEVICE, requires_grad=True)
        here.register_hook(lambda gradient: gradient * torch.ones(2))
        with self.assertRaises(REFUSAL):
            here.sum().backward()

    def test_a_fault_in_a_model_gives_no_figure(self):
        given = torch.rand(3, 1, 2, 2), [0, 1, 0]
        assert "pgd" in evaluate(Forgetful(), *given, epsilon=0.1, attacks=["pgd"]).accuracy
        with self.assertRaises(InputError if IS_GPU else WrongDeviceError):
            evaluate(Forgetful().to(DEVICE), *given, epsilon=0.1, attacks=["pgd"])
