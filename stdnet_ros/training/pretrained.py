"""Loads ImageNet backbones into STDnet and TinyDet."""

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.models.stdnet import Stdnet
from stdnet_ros.models.tinydet import TinyDet

_CREDIT = "Started from {}, by Ross Wightman, trained on ImageNet. Apache-2.0."
# The blocks of MobileNetV3-Large for each stage of TinyDet, and the layers of a block.
_BLOCKS = "0.0", "1.0 1.1", "2.0 2.1 2.2", "3.0 3.1 3.2 3.3 4.0 4.1", "5.0 5.1 5.2", "5.1 5.2"
_FIRST_BLOCK_LAYERS = "conv_dw bn1 conv_pw bn2"
_BLOCK_LAYERS = "conv_pw bn1 conv_dw bn2 se.conv_reduce se.conv_expand conv_pwl bn3"


def download_weights(repository: str) -> dict[str, Tensor]:
    try:
        return load_file(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client and its transport share no narrower class
        raise StdnetError(f"cannot download {repository}: {format_error(error)[:200]}") from error


def load_resnet(model: Stdnet) -> str:
    """Loads ResNet-50, and returns its credit."""
    weights = download_weights(repository := "timm/resnet50.a1_in1k")
    weights["conv1.weight"] = weights["conv1.weight"].flip(1)  # RGB to BGR
    for module in (model.early.resnet, model.late.resnet, model.head.resnet):
        module.load_state_dict({name: weights[name] for name in module.state_dict()})
    return _CREDIT.format(repository)


def load_mobilenet(model: TinyDet) -> str:
    """Loads MobileNetV3, as TinyDet's own backbone is unpublished, and returns its credit."""
    weights = download_weights(repository := "timm/mobilenetv3_large_100.ra_in1k")
    weights["conv_stem.weight"] = weights["conv_stem.weight"].flip(1)  # RGB to BGR
    pairs = list(zip(model.early.backbone.stem, ["conv_stem", "bn1"], strict=False))
    for stage, block_names in zip(model.early.backbone.stages, _BLOCKS, strict=True):
        for block, block_name in zip(stage.children(), block_names.split(), strict=False):
            names = (_FIRST_BLOCK_LAYERS if block_name == "0.0" else _BLOCK_LAYERS).split()
            names = [f"blocks.{block_name}.{name}" for name in names]
            layers = [m for m in block.modules() if isinstance(m, nn.Conv2d | nn.BatchNorm2d)]
            pairs += zip(layers, [n for n in names if f"{n}.weight" in weights], strict=True)
    for layer, name in pairs:
        for key, tensor in layer.state_dict().items():
            _copy_shared_channels(tensor, weights[f"{name}.{key}"])
    return _CREDIT.format(repository)


def _copy_shared_channels(destination: Tensor, source: Tensor) -> None:
    """The copied output channels get zero weights for input channels that `source` lacks."""
    if destination.ndim == 4:
        source = nn.functional.pad(source, [(destination.shape[-1] - source.shape[-1]) // 2] * 4)
        destination[: len(source)] = 0
    shared = tuple(slice(min(pair)) for pair in zip(destination.shape, source.shape, strict=True))
    destination[shared] = source[shared]
