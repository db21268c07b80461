"""Find the GPU, or say why a job cannot run on it."""

from typing import Any, NoReturn

from thetahat.errors import ModelError, NotApplicableError, to_install
from thetahat.messages import message

GROUPED = "it has group effects, or other parameters that are looked up by level"
DYNAMIC = "its rows depend on one another, through a lag, a recursion or a differential equation"
_GPU, _CPU = message("{device}", device="gpu"), message("{device}", device="cpu")
# For its CUDA context, its data and its scratch, with room to spare.
_BYTES_A_PROCESS = 2 * 2**30


def find_cupy() -> Any:
    """CuPy, once it is known to reach a device."""
    try:
        import cupy
    except ImportError as error:
        raise ModelError(_GPU + f" needs CuPy, which cannot be imported; {to_install('gpu')}") from error
    try:
        found, reason = cupy.cuda.runtime.getDeviceCount(), "no device is visible"
    except RuntimeError as error:
        found, reason = 0, str(error)
    if not found:
        remedy = f", or on a machine with one, and a driver for CUDA 12 or later, {to_install('gpu')}"
        raise ModelError(_GPU + f" found no NVIDIA GPU that it can use ({reason}); use " + _CPU + remedy)
    return cupy


def room_for_processes() -> int:
    """How many can share the GPU. The samplers' own work stays on the CPU, so a batch needs all its cores too."""
    free, _ = find_cupy().cuda.runtime.memGetInfo()
    return max(int(free // _BYTES_A_PROCESS), 1)


def refuse(reason: str) -> NoReturn:
    raise NotApplicableError(_GPU + f" cannot run this model: {reason}; use " + _CPU) from None


def check_job(*, grouped: bool, dynamic: bool) -> None:
    """Before any method starts, since some have solvers of their own that would use the CPU without a word."""
    find_cupy()
    if grouped or dynamic:
        refuse(GROUPED if grouped else DYNAMIC)
