"""Host-to-host latency on an NVIDIA GPU, beside eager PyTorch and YOLO26n, all in FP16.

python benchmarks/gpu.py [--sizes 1280x720,1920x1080]
"""

import argparse
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from unittest.mock import patch

import numpy as np
import onnx

from stdnet_ros import Detector
from stdnet_ros.core.image import LumaConverter, parse_sizes
from stdnet_ros.errors import GpuError
from stdnet_ros.evaluation.metrics.latency import WARM_UP_CALLS, measure_latencies
from stdnet_ros.inference import frame_buffer
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.cuda.device import Device
from stdnet_ros.inference.onnx_utils import get_tensor_specs
from stdnet_ros.sim.flight import Flight, FlightSettings

Row = tuple[str, Iterator[float]]
"""A table row's label, and its latencies in milliseconds."""


def time_calls(function: Callable[[], object]) -> Iterator[float]:
    for _ in range(WARM_UP_CALLS):
        function()
    while True:
        start = time.perf_counter()
        function()
        yield 1e3 * (time.perf_counter() - start)


def time_detector(backend: str, images: list[np.ndarray]) -> Iterator[Row]:
    motion_times_ms, estimate_motion = [], frame_buffer.estimate_motion

    def time_motion_estimation(*arguments: object) -> object:
        start = time.perf_counter()
        motion = estimate_motion(*arguments)
        motion_times_ms.append(1e3 * (time.perf_counter() - start))
        return motion

    detector = Detector(backend=backend)
    yield f"detect on {backend}", measure_latencies(detector, images, 30)
    with patch.object(frame_buffer, "estimate_motion", time_motion_estimation):
        latencies = (
            total - motion_times_ms[-1] for total in measure_latencies(detector, images, 30)
        )
        yield f"detect on {backend}, without motion estimation", latencies


def time_eager_torch(image: np.ndarray) -> Row:
    """Times the plain torch model on the finest level only, without frame alignment."""
    import torch

    from stdnet_ros.models import load_model
    from stdnet_ros.models.layers import fold_batch_norm
    from stdnet_ros.models.regions import find_peaks

    bundle, convert_to_luma = Bundle.open("stdnet-lite"), LumaConverter()
    model = fold_batch_norm(load_model(bundle)).requires_grad_(False).cuda()

    @torch.autocast("cuda")
    def run_model() -> object:
        frame = torch.from_numpy(convert_to_luma(image)).cuda()
        features, logits = model.early(torch.stack([frame, frame], -1)[None])
        peaks = logits.masked_fill(~find_peaks(logits), -1e4).flatten()
        indices = peaks.topk(bundle.config.geometry.regions).indices
        cells = torch.stack(torch.unravel_index(indices, logits.shape), 1)
        return model.run_late_stage(features, logits, cells).cpu()

    return "eager PyTorch, one level", time_calls(run_model)


def time_yolo_on_tensorrt(device: Device, shape: tuple[int, ...]) -> Iterator[float]:
    import torch
    import yolo

    from stdnet_ros.inference.cuda import engines

    graph = yolo.export_onnx(yolo.build_yolo26n().half(), torch.zeros(shape, dtype=torch.float16))
    specs = get_tensor_specs(onnx.load_from_string(graph))
    buffers = {name: device.allocate_buffer(*spec) for name, spec in specs.items()}
    plan, _ = engines.build_engine(graph, b"", lambda _: None)
    addresses = {name: buffer.address for name, buffer in buffers.items()}
    engine = engines.Engine(plan, addresses, int(device.stream))
    launch = device.capture_graph(engine) or engine
    yield from time_calls(lambda: (launch(), device.synchronize()))


def time_yolo_on_torch(shape: tuple[int, ...]) -> Iterator[float]:
    import torch
    import yolo

    network = yolo.build_yolo26n().half().cuda().to(memory_format=torch.channels_last)
    images = torch.zeros(shape, dtype=torch.float16, device="cuda")
    network(images)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        network(images)
    yield from time_calls(lambda: (graph.replay(), torch.cuda.synchronize()))


def generate_rows(device: Device, width: int, height: int) -> Iterator[Row]:
    flight = Flight(FlightSettings(seed=7, width=width, height=height))
    images = [frame.image for frame in islice(flight, 12)]
    backends = ["tensorrt"] if find_spec("tensorrt") else []
    if find_spec("torch") and import_module("torch").cuda.is_available():
        backends.append("torch")
        yield time_eager_torch(images[0])
    for backend in backends:
        yield from time_detector(backend, images)
        if find_spec("ultralytics"):  # its network only, as a CUDA graph, with no upload
            import yolo

            shape, label = (
                yolo.get_input_shape(width, height),
                f"YOLO26n on {backend}, network only",
            )
            if backend == "tensorrt":
                yield label, time_yolo_on_tensorrt(device, shape)
            else:
                yield label, time_yolo_on_torch(shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", default="1280x720,1920x1080,3840x2160")
    parser.add_argument("--calls", type=int, default=500)
    arguments = parser.parse_args()
    try:
        device = Device()
    except GpuError as error:
        print(f"skipped the GPU benchmark: {error}")
        return
    if not find_spec("ultralytics"):
        print("to include YOLO26n: pip install -r benchmarks/requirements.txt")
    print(f"{device}\n\n| Size | Measurement | p50, ms | p99, ms |\n|---|---|---|---|")
    for width, height in parse_sizes(arguments.sizes):
        for label, latencies in generate_rows(device, width, height):
            p50, p99 = np.percentile(list(islice(latencies, arguments.calls)), [50, 99])
            print(f"| {width}x{height} | {label} | {p50:.2f} | {p99:.2f} |", flush=True)


if __name__ == "__main__":
    main()
