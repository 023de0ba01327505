"""The TensorRT engines for one frame size: one cache file, written after the self-test passes."""

import fcntl
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from stdnet_ros.errors import GpuError
from stdnet_ros.inference.backends.base import BackendOptions, Pipeline, Size
from stdnet_ros.inference.bundle import Bundle, compute_sha256
from stdnet_ros.inference.cuda import engines
from stdnet_ros.inference.cuda.device import Buffer, Device
from stdnet_ros.inference.cuda.executor import CudaStages
from stdnet_ros.inference.families import get_family
from stdnet_ros.inference.precision import build_gpu_graphs
from stdnet_ros.inference.self_test import run_self_test
from stdnet_ros.utils.atomic import write_atomically

_CACHE_VERSION = 2  # increment when the builder's flags change
_LOAD_ERRORS = OSError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, GpuError


class EngineSet:
    def __init__(self, device: Device, bundle: Bundle, options: BackendOptions, size: Size) -> None:
        self.device, self.bundle, self.options, self.size = device, bundle, options, size
        self._graphs = build_gpu_graphs(bundle, *size, options.regions, options.precision)
        device_key = compute_sha256(f"{device}, {engines.VERSION}, {_CACHE_VERSION}".encode())[:16]
        # The graphs include the weights, the shapes, the precision and the calibration.
        graph_bytes = b"".join(graph.SerializeToString() for graph in self._graphs.values())
        self._directory = Path(options.engine_cache).expanduser().resolve() / device_key
        self.path = self._directory / f"{size[0]}x{size[1]}-{compute_sha256(graph_bytes)[:16]}.zip"

    def load_pipeline(self) -> Pipeline | None:
        """Returns None if the cache file is missing, corrupt or rejected by TensorRT."""
        try:
            with zipfile.ZipFile(self.path) as archive:  # verifies each member's CRC
                return self._create_pipeline({name: archive.read(name) for name in self._graphs})
        except _LOAD_ERRORS:
            return None

    def build_engines(self, report: Callable[[str], None]) -> None:
        """Builds, tests and stores the engines, unless another process has stored them first."""
        self._directory.mkdir(parents=True, exist_ok=True)
        with (self._directory / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # concurrent builds would distort the tactic timings
            if self.load_pipeline():
                return
            plans = {name: self._build_plan(name, report) for name in self._graphs}
            run_self_test(self._create_pipeline(plans), self.bundle, self.options, self.size)
            with write_atomically(self.path) as path, zipfile.ZipFile(path, "w") as archive:
                for name, plan in plans.items():
                    archive.writestr(name, plan)
        report("built, and the self-test passed")

    def _build_plan(self, name: str, report: Callable[[str], None]) -> bytes:
        title = f"engine {list(self._graphs).index(name) + 1} of {len(self._graphs)}"
        report(title)
        graph, timings_path = self._graphs[name].SerializeToString(), self._directory / "timings"
        cache = timings_path.read_bytes() if timings_path.exists() else b""
        plan, cache = engines.build_engine(graph, cache, lambda step: report(f"{title}: {step}"))
        with write_atomically(timings_path) as path:
            path.write_bytes(cache)
        return plan

    def _create_pipeline(self, plans: dict[str, bytes]) -> Pipeline:
        def bind_engine(name: str, buffers: dict[str, Buffer]) -> engines.Engine:
            addresses = {tensor: buffer.address for tensor, buffer in buffers.items()}
            return engines.Engine(plans[name], addresses, int(self.device.stream))

        stages = CudaStages(self.device, self._graphs, bind_engine)
        return get_family(self.bundle).create_cuda_pipeline(stages, self.size, self.options.regions)
