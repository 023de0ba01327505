"""The networks in torch. A model class is the torch counterpart of an inference family."""

import safetensors.torch

from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.inference.bundle import WEIGHTS, Bundle
from stdnet_ros.inference.model_config import ModelConfig
from stdnet_ros.models.base import DetectionModel
from stdnet_ros.models.lite import StdnetLite
from stdnet_ros.models.stdnet import Stdnet
from stdnet_ros.models.tinydet import TinyDet

_MODEL_CLASSES: dict[str, type[DetectionModel]] = {
    "lite": StdnetLite,
    "stdnet": Stdnet,
    "tinydet": TinyDet,
}


def build_model(config: ModelConfig, class_count: int) -> DetectionModel:
    """A model with random weights."""
    return _MODEL_CLASSES[config.family](config, class_count)


def load_model(bundle: Bundle) -> DetectionModel:
    """The model with the bundle's weights, in evaluation mode."""
    model = build_model(bundle.config, len(bundle.classes))
    try:
        model.load_state_dict(safetensors.torch.load(bundle.read_file(WEIGHTS)))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise StdnetError(f"{bundle.directory / WEIGHTS}: {format_error(error)}") from error
    return model.eval()
