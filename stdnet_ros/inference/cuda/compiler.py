"""Compiles the kernels with NVRTC."""

from functools import cache
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from stdnet_ros.errors import GpuError, format_error

KERNEL_DIRECTORY = Path(__file__).parent / "kernels"


def call_cuda(function: Any, *arguments: Any) -> Any:
    """Calls a function of `cuda.bindings` and returns its result, or raises GpuError."""
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:  # the library, or this function of it, is not installed
        raise GpuError(format_error(error)) from error
    if status:
        raise GpuError(f"{function.__name__}: {status.name}")
    return results[0] if len(results) == 1 else results


@cache
def compile_kernels(architecture: str) -> bytes:
    """Returns a cubin of all kernels, such as for sm_87. A driver may be too old for PTX."""
    source = "".join(f'#include "{path.name}"\n' for path in sorted(KERNEL_DIRECTORY.glob("*.cu")))
    program = call_cuda(nvrtc.nvrtcCreateProgram, source.encode(), b"kernels.cu", 0, [], [])
    options = [f"-arch={architecture}".encode(), b"--include-path=" + bytes(KERNEL_DIRECTORY)]
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = bytes(call_cuda(nvrtc.nvrtcGetProgramLogSize, program))
            call_cuda(nvrtc.nvrtcGetProgramLog, program, log)
            cause = " ".join(log[:-1].decode(errors="replace").split())
            raise GpuError(f"NVRTC cannot compile for {architecture}: {cause}")
        cubin = bytes(call_cuda(nvrtc.nvrtcGetCUBINSize, program))
        call_cuda(nvrtc.nvrtcGetCUBIN, program, cubin)
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)
