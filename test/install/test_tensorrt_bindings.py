"""Type-checks the TensorRT calls against stubs generated from NVIDIA's Python bindings."""

import ast
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
from install_utils import ROOT, run_command

ENGINES_MODULE = ROOT / "stdnet_ros/inference/cuda/engines.py"
# JetPack 6, JetPack 7.2, the TensorRT 11 series that supports JetPack, and the latest release.
TENSORRT_VERSIONS = ["10.3.0", "10.16.1.11", "11.4.0.106", "11.5.0.63"]
# One invalid call per TensorRT class. Each must be reported, which shows that the class is checked.
MUTATIONS = [
    (".build_serialized_network(", ".build_engine("),
    ("parser.parse(", "parser.parse(1, 2, 3, "),
    (".set_memory_pool_limit(", ".set_workspace("),
    (".serialize()", ".serialise()"),
    (".create_execution_context()", ".create_context()"),
    (".execute_async_v3(", ".execute_async_v2("),
]


def replace_invalid_signature(match):
    """Returns the matched stub line, or `pass` if a required parameter follows an optional one."""
    try:
        ast.parse(match[0].strip())
    except SyntaxError:
        return re.sub(r"def .*", "pass", match[0])
    return match[0]


def generate_stub(version, directory):
    """Writes `directory`/tensorrt.pyi from the bindings of TensorRT `version`."""
    bindings = directory / "bindings"
    requirement = f"tensorrt-cu12-bindings=={version}"
    run_command(sys.executable, "-m", "pip", "install", "--no-deps", "-t", bindings, requirement)

    # Importing the bindings needs only libraries that define the symbols they link to.
    extension = bindings / "tensorrt_bindings/tensorrt.so"
    symbols = run_command("nm", "--dynamic", "--undefined-only", extension).split()
    definitions = "".join(
        f"int {symbol}() {{ return 0; }}"
        for symbol in symbols
        if symbol.startswith(("create", "get", "initLib")) and "@" not in symbol
    )
    for library in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
        path = directory / f"lib{library}.so.{version.partition('.')[0]}"
        run_command("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path, input=definitions)

    environment = os.environ | {"LD_LIBRARY_PATH": str(directory), "PYTHONPATH": str(bindings)}
    stubgen = Path(sys.prefix, "bin/stubgen")
    run_command(stubgen, "-m", "tensorrt_bindings.tensorrt", "-o", directory, env=environment)
    stub = (directory / "tensorrt_bindings/tensorrt.pyi").read_text()
    stub = re.sub(r"(?m)^.*def .*= \.\.\..*$", replace_invalid_signature, stub)
    (directory / "tensorrt.pyi").write_text(f"# mypy: ignore-errors\n{stub}\n__version__: str\n")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the bindings' wheels are for x86-64")
@pytest.mark.skipif(
    sys.version_info >= (3, 13), reason="TensorRT 10.3 needs Python <= 3.12: run `make test-oldest`"
)
@pytest.mark.parametrize("version", TENSORRT_VERSIONS)
def test_every_tensorrt_name_and_signature_is_in_the_real_bindings(version, tmp_path):
    generate_stub(version, tmp_path)
    source = ENGINES_MODULE.read_text()
    (tmp_path / "original.py").write_text(source)
    mutants = [f"mutant_{index}.py" for index in range(len(MUTATIONS))]
    for filename, (valid_call, invalid_call) in zip(mutants, MUTATIONS, strict=True):
        assert valid_call in source
        (tmp_path / filename).write_text(source.replace(valid_call, invalid_call))

    options = ["--config-file=", "--no-site-packages", "--ignore-missing-imports"]
    command = [sys.executable, "-m", "mypy", *options, "original.py", *mutants]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert set(re.findall(r"(?m)^(\S+?):\d+: error:", report)) == set(mutants), report
