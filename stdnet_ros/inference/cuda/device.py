"""The CUDA driver API: memory, kernel launches and graphs, on one stream of the primary context."""

import ctypes
import logging
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import DTypeLike

from stdnet_ros.errors import GpuError, format_error
from stdnet_ros.inference.cuda.compiler import call_cuda, compile_kernels

_LOG = logging.getLogger(__name__)
_THREADS_PER_BLOCK = 256


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array in device memory, which is freed when this object is collected."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = self.address, False
        return {"shape": self.shape, "typestr": self.dtype.str, "data": data, "version": 2}


_C_TYPES = {Buffer: ctypes.c_void_p, int: ctypes.c_int, float: ctypes.c_float}


class Device:
    """The first visible GPU. Copies and launches are asynchronous until `synchronize`."""

    def __init__(self) -> None:
        call_cuda(driver.cuInit, 0)
        handle = call_cuda(driver.cuDeviceGet, 0)
        major, minor, self.multiprocessor_count = (
            call_cuda(driver.cuDeviceGetAttribute, attribute, handle)
            for attribute in (
                driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
            )
        )
        self.name = call_cuda(driver.cuDeviceGetName, 128, handle).split(b"\0")[0].decode()
        self.architecture = f"sm_{major}{minor}"
        self.cuda_version = call_cuda(driver.cuDriverGetVersion)
        self._context = call_cuda(driver.cuDevicePrimaryCtxRetain, handle)
        self.activate_context()
        self.stream = call_cuda(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._free_with_owner(self, driver.cuStreamDestroy, self.stream)
        self._module = call_cuda(driver.cuModuleLoadData, compile_kernels(self.architecture))
        self._free_with_owner(self, driver.cuModuleUnload, self._module)

    def __str__(self) -> str:
        cuda = f"{self.cuda_version // 1000}.{self.cuda_version % 1000 // 10}"
        return f"{self.name}, {self.architecture}, {self.multiprocessor_count} SMs, CUDA {cuda}"

    def activate_context(self) -> None:
        """Makes the context current on the calling thread."""
        call_cuda(driver.cuCtxSetCurrent, self._context)

    def allocate_buffer(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        """Returns zeroed device memory, aligned to 256 bytes."""
        dtype = np.dtype(dtype)
        address = int(call_cuda(driver.cuMemAlloc, math.prod(shape) * dtype.itemsize))
        buffer = Buffer(address, shape, dtype)
        self._free_with_owner(buffer, driver.cuMemFree, address)
        self.clear_buffer(buffer)
        return buffer

    def allocate_pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """Returns zeroed page-locked host memory, for asynchronous copies."""
        byte_count = math.prod(shape) * np.dtype(dtype).itemsize
        address = int(call_cuda(driver.cuMemHostAlloc, byte_count, 0))
        memory = (ctypes.c_char * byte_count).from_address(address)
        self._free_with_owner(memory, driver.cuMemFreeHost, address)
        ctypes.memset(address, 0, byte_count)
        return np.frombuffer(memoryview(memory), dtype).reshape(shape)

    def create_buffer(self, array: np.ndarray) -> Buffer:
        """Returns a device copy of `array`."""
        buffer = self.allocate_buffer(array.shape, array.dtype)
        self.copy_to_device(buffer, array)
        self.synchronize()
        return buffer

    def clear_buffer(self, buffer: Buffer) -> None:
        byte_count = buffer.size * buffer.dtype.itemsize
        call_cuda(driver.cuMemsetD8Async, buffer.address, 0, byte_count, self.stream)

    def copy_to_device(self, buffer: Buffer, host: np.ndarray, slot: int = 0) -> None:
        """Copies the contiguous array `host` to the offset `slot * host.nbytes` of `buffer`."""
        address = buffer.address + slot * host.nbytes
        call_cuda(driver.cuMemcpyHtoDAsync, address, host.ctypes.data, host.nbytes, self.stream)

    def copy_to_host(self, host: np.ndarray, buffer: Buffer) -> None:
        address = host.ctypes.data
        call_cuda(driver.cuMemcpyDtoHAsync, address, buffer.address, host.nbytes, self.stream)

    def launch_kernel(self, name: str, thread_count: int, *arguments: Buffer | int | float) -> None:
        kernel = call_cuda(driver.cuModuleGetFunction, self._module, name.encode())
        values = tuple(value.address if isinstance(value, Buffer) else value for value in arguments)
        types = tuple(_C_TYPES[type(value)] for value in arguments)
        grid, block = (-(-thread_count // _THREADS_PER_BLOCK), 1, 1), (_THREADS_PER_BLOCK, 1, 1)
        call_cuda(driver.cuLaunchKernel, kernel, *grid, *block, 0, self.stream, (values, types), 0)

    def synchronize(self) -> None:
        call_cuda(driver.cuStreamSynchronize, self.stream)

    def capture_graph(self, enqueue: Callable[[], None]) -> Callable[[], None] | None:
        """Returns a function that launches `enqueue`'s work as one CUDA graph, or None."""
        enqueue()  # keeps the stages' first-run initialisation out of the graph
        self.synchronize()
        try:
            mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
            call_cuda(driver.cuStreamBeginCapture, self.stream, mode)
            try:
                enqueue()
            finally:
                graph = call_cuda(driver.cuStreamEndCapture, self.stream)
            try:
                executable = call_cuda(driver.cuGraphInstantiate, graph, 0)
            finally:
                driver.cuGraphDestroy(graph)
        except (GpuError, RuntimeError) as error:  # torch raises RuntimeError
            _LOG.warning("CUDA graph capture failed; launching kernels: %s", format_error(error))
            return None

        def launch_graph() -> None:
            call_cuda(driver.cuGraphLaunch, executable, self.stream)

        self._free_with_owner(launch_graph, driver.cuGraphExecDestroy, executable)
        return launch_graph

    def _free_with_owner(self, owner: object, free: Any, handle: Any) -> None:
        # Not at exit: the driver then frees everything, and engines may still hold the address.
        weakref.finalize(owner, _free_handle, self._context, free, handle).atexit = False


def _free_handle(context: Any, free: Any, handle: Any) -> None:
    driver.cuCtxPushCurrent(context)  # the garbage collector may run on any thread
    free(handle)
    driver.cuCtxPopCurrent()
