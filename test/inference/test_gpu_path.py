"""The checks of the GPU path that need no GPU."""

import os
import platform
import subprocess
import sys
import sysconfig
from importlib import import_module
from pathlib import Path

import onnx
import pytest

from stdnet_ros.errors import GpuError
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.calibration import split_crops
from stdnet_ros.inference.cuda import structs
from stdnet_ros.inference.model_config import ARCHITECTURES, LITE
from stdnet_ros.inference.precision import build_gpu_graphs
from stdnet_ros.inference.quantization import quantize_bundle

pytestmark = [
    pytest.mark.skipif(
        platform.machine() != "x86_64", reason="NVIDIA's GPU-less tools are for x86-64"
    ),
    pytest.mark.filterwarnings("ignore:.*no-ops in TensorRT-RTX"),
]
KERNEL_DIRECTORY = Path(structs.__file__).parent / "kernels"
GPU_TEST_DIRECTORY = Path(__file__).parents[1] / "gpu"
FAKE_DRIVER_SOURCE = GPU_TEST_DIRECTORY / "fakes/driver.cpp"


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def engines():
    """The `engines` module on TensorRT-RTX, whose parser and builder run without a GPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "tensorrt", import_module("tensorrt_rtx"))
        patch.setattr("tensorrt_rtx.__version__", "11.0")  # its own versions start at 1
        yield import_module("stdnet_ros.inference.cuda.engines")
    del sys.modules["stdnet_ros.inference.cuda.engines"]


@pytest.fixture(scope="module")
def fake_driver_path(tmp_path_factory):
    """A value for LD_LIBRARY_PATH under which the CUDA driver is the fake."""
    directory = tmp_path_factory.mktemp("driver")
    flags = "-std=c++17", "-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
    library = directory / "libcuda.so.1"
    run_command("c++", *flags, "-I", KERNEL_DIRECTORY, FAKE_DRIVER_SOURCE, "-o", library, "-ldl")
    return f"{directory}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")


@pytest.mark.parametrize("precision", ["auto", "fp32", "int8"])
def test_tensorrt_rtx_builds_every_exported_stage(engines, precision, run_cli, video, tmp_path):
    model = "calibrated" if precision == "int8" else LITE
    if precision == "int8":
        assert run_cli("calibrate", video, "--out", model).returncode == 0
    flags = "--target", "tensorrt", "--precision", precision
    result = run_cli("export", model, *flags, "--out", "onnx")
    assert len(result.stdout.split()) == 6, result.stderr
    timing_cache = b"corrupt"
    for path in (tmp_path / "onnx").iterdir():
        onnx.checker.check_model(path, full_check=True)
        graph = onnx.load(path).graph
        assert ("QuantizeLinear" in {node.op_type for node in graph.node}) == (precision == "int8")
        assert (graph.initializer[0].data_type == onnx.TensorProto.FLOAT) == (precision == "fp32")
        plan, timing_cache = engines.build_engine(path.read_bytes(), timing_cache, print)
        assert len(plan) > 10_000


def assert_graphs_build(engines, bundle, precision):
    graphs = build_gpu_graphs(bundle, 320, 200, 8, precision)
    assert tuple(graphs) == bundle.stages
    for graph in graphs.values():
        onnx.checker.check_model(graph, full_check=True)
        plan, _ = engines.build_engine(graph.SerializeToString(), b"", print)
        assert len(plan) > 10_000


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if name != LITE])
def test_tensorrt_rtx_builds_the_two_stage_models(engines, name, overfitted_bundle):
    assert_graphs_build(engines, Bundle.open(overfitted_bundle(name)), "auto")


@pytest.mark.parametrize("name", ["stdnet-c2", "tinydet-s"])
def test_tensorrt_rtx_builds_two_stage_models_in_int8(engines, name, overfitted_bundle, tmp_path):
    from tiny_models import TRAINING_IMAGE

    bundle = Bundle.open(overfitted_bundle(name))
    quantized = quantize_bundle(bundle, split_crops(bundle, [TRAINING_IMAGE]), tmp_path)
    assert not quantized.int8_stages
    assert_graphs_build(engines, quantized, "int8")


def test_a_parse_error_gives_the_cause(engines, detector):
    model = onnx.load_from_string(detector.bundle.read_file("late.onnx"))
    model.graph.node[2].op_type = "UnknownOperator"
    with pytest.raises(GpuError, match=r"cannot parse.*UnknownOperator"):
        engines.build_engine(model.SerializeToString(), b"", print)


@pytest.mark.parametrize("architecture", ["sm_87", "sm_110"], ids=["orin", "thor"])
def test_nvrtc_and_nvcc_compile_the_kernels(architecture, tmp_path):
    from stdnet_ros.inference.cuda.compiler import compile_kernels

    assert b"gather_regions" in compile_kernels(architecture)
    nvcc = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin/nvcc")
    sources = list(KERNEL_DIRECTORY.glob("*.cu"))
    flags = "--cubin", f"-arch={architecture}", "-Werror=all-warnings"
    run_command(nvcc, *flags, *sources, cwd=tmp_path)
    assert len(list(tmp_path.glob("*.cubin"))) == len(sources) == 3


def test_numpy_dtypes_match_the_c_structs():
    source = f'#include <cstddef>\n#include "{FAKE_DRIVER_SOURCE}"\n'
    for struct, dtype in {
        "LevelMaps": structs.LEVEL_MAPS,
        "Peak": structs.PEAK,
        "PeakCounters": structs.PEAK_COUNTERS,
        "InputLayout": structs.INPUT_LAYOUT,
        "Alignment": structs.ALIGNMENT,
    }.items():
        source += f"static_assert(sizeof({struct}) == {dtype.itemsize});\n"
        for field, (_, offset) in dtype.fields.items():
            source += f"static_assert(offsetof({struct}, {field}) == {offset});\n"
    flags = "-std=c++17", "-fsyntax-only", "-I", KERNEL_DIRECTORY
    run_command("c++", *flags, "-x", "c++", "-", input=source)


@pytest.mark.usefixtures("overfitted_bundle")
def test_the_gpu_tests_pass_on_the_fakes(fake_driver_path):
    """Uses the real cuda-bindings and kernel source, with the fakes in test/gpu/fakes."""
    python_path = os.pathsep.join([str(GPU_TEST_DIRECTORY / "fakes"), *filter(None, sys.path)])
    environment = os.environ | {"LD_LIBRARY_PATH": fake_driver_path, "PYTHONPATH": python_path}
    command = sys.executable, "-m", "pytest", GPU_TEST_DIRECTORY, "-k", "not torch"
    report = run_command(*command, env=environment)
    assert "passed" in report
    assert "skipped" not in report


@pytest.mark.parametrize(
    ("library", "remedy"),
    [("libnvinfer.so.10", ""), ("libnvdla_compiler.so", "apt install nvidia-l4t-dla-compiler")],
)
def test_a_missing_tensorrt_library_is_named(
    library, remedy, fake_driver_path, run_cli_subprocess, video, tmp_path, monkeypatch
):
    (tmp_path / "tensorrt.py").write_text(f"raise ImportError('{library}: no such file')")
    monkeypatch.setenv("LD_LIBRARY_PATH", fake_driver_path)
    explicit = run_cli_subprocess("detect", video, "--out", "out", "--backend", "tensorrt")
    (line,) = explicit.stderr.splitlines()
    assert explicit.returncode == 1
    assert f"backend tensorrt is unavailable: {library}" in line
    assert remedy in line
    auto = run_cli_subprocess("detect", video, "--out", "out", "--every", 30)
    assert auto.returncode == 0
    assert f"backend tensorrt is unavailable: {library}" in auto.stdout
