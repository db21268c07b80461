"""A stand-in for the little of CuPy that the GPU back end calls. It builds the very same source with g++.

It is stricter than the real one: arguments must have the types that the kernel declares, fresh memory holds NaN, and
the host can reach an array only by copying it.
"""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

_MARGIN = 256
_TYPES = {"double": np.float64, "integer": np.int64}

cuda = SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=lambda: 1, memGetInfo=lambda: (2**30, 2**31)))
# The bytes of each upload, the bytes of each allocation, and the name and threads of each launch.
uploads, allocations, launches = [], [], []


class DeviceArray:
    def __init__(self, memory):
        self.memory = memory

    def __getitem__(self, part):
        assert part.step is None
        assert 0 <= part.start <= part.stop <= len(self.memory)
        return DeviceArray(self.memory[part])


def _allocate(size, dtype):
    """With margins, which poison a read beyond either end and show a write."""
    return np.full(size + 2 * _MARGIN, -1, np.int64).view(dtype)[_MARGIN:-_MARGIN]


def empty(size, dtype):
    allocations.append(8 * size)
    return DeviceArray(_allocate(size, dtype))


def asarray(array, *, blocking):
    uploads.append(array.nbytes)
    memory = _allocate(array.size, array.dtype)
    memory[:] = array.ravel("K")
    return DeviceArray(memory)


def asnumpy(array):
    return array.memory.copy()


@cache
def _built(source):
    """The library, and the declared type of each argument of each kernel."""
    found = re.findall(r'extern "C" __global__ void (\w+)\((.*?)\)', source, re.DOTALL)
    signatures = {name: [each.split()[-2] for each in arguments.split(",")] for name, arguments in found}
    for name, types in signatures.items():
        source += f"\nLAUNCHER({name}, {', '.join(f'*({kind}*)arguments[{i}]' for i, kind in enumerate(types))})"
    with tempfile.TemporaryDirectory() as folder:
        shim, library = Path(__file__).with_name("cuda_shim.h"), f"{folder}/module.so"
        command = ["g++", "-std=c++11", "-shared", "-fPIC", "-include", shim, "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(library), signatures


class RawKernel:
    def __init__(self, code, name):
        library, signatures = _built(code)
        self.name, self.types, self.launch = name, signatures[name], library[f"launch_{name}"]

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31
        assert 0 < threads <= 1024
        launches.append((self.name, blocks * threads))
        words = []
        for kind, arg in zip(self.types, args, strict=True):
            given = arg.memory if kind.endswith("*") else arg
            assert given.dtype == _TYPES[kind.rstrip("*")]
            words.append(given.ctypes.data if kind.endswith("*") else given.item())
        packed = np.array(words, np.int64)
        addresses = packed.ctypes.data + 8 * np.arange(len(words))
        self.launch(blocks, threads, ctypes.c_void_p(addresses.ctypes.data))
        for whole in (arg.memory.base for arg in args if isinstance(arg, DeviceArray)):
            assert (whole[:_MARGIN] == -1).all() and (whole[-_MARGIN:] == -1).all(), "a write out of bounds"
