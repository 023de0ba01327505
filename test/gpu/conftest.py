"""These tests need a GPU. test/inference/test_gpu_path.py runs them on the fakes without one."""

import pytest

from stdnet_ros.errors import GpuError


@pytest.fixture(scope="session", autouse=True)
def device():
    module = pytest.importorskip("stdnet_ros.inference.cuda.device", reason="no cuda-bindings")
    try:
        module.call_cuda(module.driver.cuInit, 0)
    except GpuError as error:
        pytest.skip(f"no NVIDIA GPU: {error}")
    return module.Device()
