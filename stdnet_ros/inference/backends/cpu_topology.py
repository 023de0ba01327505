"""Detects the machines on which ONNX Runtime aborts the process because CPU cores are offline."""

import platform
import subprocess
import sys
from functools import cache
from pathlib import Path

from stdnet_ros.inference.bundle import SHIPPED_DIRECTORY

CPU_DIRECTORY = Path("/sys/devices/system/cpu")
_PROBE = "import sys, onnxruntime as ort; ort.InferenceSession(sys.argv[1])"


@cache
def find_offline_core_fault(cpu_directory: Path) -> str:
    """Why ONNX Runtime must not be imported on this machine; empty if it is safe.

    Some aarch64 releases (1.19 to at least 1.24) raise SIGABRT, which cannot be caught, in Jetson
    power modes that leave cores offline. On such a machine a child process tries it first.
    """
    try:
        online, present = (
            (cpu_directory / name).read_text().strip() for name in ("online", "present")
        )
    except OSError:
        return ""
    if platform.machine() != "aarch64" or online == present:
        return ""
    graph_path = next(SHIPPED_DIRECTORY.glob("*/late.onnx"))
    command = [sys.executable, "-c", _PROBE, str(graph_path)]
    if subprocess.run(command, capture_output=True).returncode >= 0:  # not ended by a signal
        return ""
    return (
        f"this release of ONNX Runtime aborts when only CPU cores {online} of {present} are "
        "online; select a power mode with all cores (`sudo nvpmodel -m 0`), or install "
        "onnxruntime 1.18.1 or 1.32"
    )
