"""The same for PyTorch, with a tiny model."""

import ctypes
import time

import loop
import torch
import torch.distributed as dist

WIDTH, BATCH = 256, 64


def _nccl_release():
    """PyTorch only knows the one that it was built for."""
    code = ctypes.c_int()
    ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(code))
    return f"{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}"


def start():
    loop.say(f"NCCL is {_nccl_release()}")
    torch.cuda.set_device(0)
    torch.manual_seed(0)
    dist.init_process_group("nccl")
    if loop.strikes("no-init"):
        time.sleep(loop.flags.seconds)


def model(layers=2):
    linears = (torch.nn.Linear(WIDTH, WIDTH, device="cuda") for _ in range(layers))
    return torch.nn.Sequential(*linears)


def batch():
    return torch.randn(BATCH, WIDTH, device="cuda")


def gradients(network, inputs):
    """Returns the loss."""
    loss = network(inputs).square().mean()
    loss.backward()
    return loss.detach()


@torch.no_grad()
def descend(network):
    for parameter in network.parameters():
        parameter -= 0.01 * parameter.grad
        parameter.grad = None


def _cycles_a_second():
    """The GPU's fastest clock, at which it runs a kernel that draws no power."""
    clock_rate, kilohertz = 13, ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDeviceGetAttribute(ctypes.byref(kilohertz), clock_rate, 0)
    return kilohertz.value * 1e3


def train(step):
    rate = _cycles_a_second()
    torch.cuda._sleep(1)  # loading a kernel later would wait for those that run
    loop.train(step, lambda seconds: torch.cuda._sleep(int(seconds * rate)))


def finish():
    dist.destroy_process_group()
    loop.say("done")
