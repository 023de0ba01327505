"""In this directory, the name `stdnet-lite` resolves to the shipped weights."""

import pytest

from stdnet_ros import Detector


@pytest.fixture(scope="module", autouse=True)
def shipped_model_environment():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.delenv("STDNET_MODEL_DIR")
        yield


@pytest.fixture(scope="module")
def loaded_detector(shipped_model_environment):
    return Detector()
