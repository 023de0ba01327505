"""The YOLO peers. This is the only file that imports Ultralytics, which is AGPL.

Both networks are built from their configurations, without pretrained weights.
"""

import io
import os
import tempfile
import warnings
from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.nn import functional

with tempfile.TemporaryDirectory() as _config_directory:
    os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=_config_directory, YOLO_VERBOSE="false")
    from ultralytics.nn.tasks import DetectionModel, yaml_model_load


def get_input_shape(width: int, height: int) -> tuple[int, int, int, int]:
    return 1, 3, height + -height % 32, width + -width % 32


def build_yolo26n() -> nn.Module:
    model = DetectionModel("yolo26n.yaml", verbose=False).eval()
    model.end2end = True
    model = model.fuse(verbose=False).requires_grad_(False)
    model.model[-1].export, model.model[-1].format = True, "onnx"
    return model


def export_onnx(network: nn.Module, example_input: Tensor) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network, (example_input,), file, dynamo=False, opset_version=18)
    return file.getvalue()


class YoloP2(nn.Module):
    """YOLO26n-p2 with one class and the one-to-many head, which converges faster.

    Like stdnet-lite, it gets an amplified high-pass image and frame difference beside the luma.
    """

    def __init__(self) -> None:
        super().__init__()
        config = yaml_model_load("yolo26n-p2.yaml") | {"end2end": False}
        self.yolo = DetectionModel(config, nc=1, verbose=False)
        self.yolo.args = SimpleNamespace(box=7.5, cls=1.5, dfl=1.5)

    def forward(self, frame_pairs: Tensor) -> dict[str, Tensor]:
        """Maps (B, H, W, 2) uint8 to each anchor's logit and distances to the box's sides."""
        current, reference = frame_pairs.permute(0, 3, 1, 2).float().chunk(2, dim=1)
        high_pass = current - functional.avg_pool2d(current, 7, 1, 3, count_include_pad=False)
        planes = [current / 128 - 1, (high_pass / 16).tanh(), ((current - reference) / 24).tanh()]
        self.yolo.model[-1].training = True  # the head returns its outputs undecoded
        return self.yolo(torch.cat(planes, 1).contiguous(memory_format=torch.channels_last))

    def compute_losses(self, frame_pairs: Tensor, image_indices: Tensor, boxes: Tensor) -> Tensor:
        """Returns Ultralytics' losses. `boxes` are centres and sizes as fractions of the image."""
        outputs = self(frame_pairs)
        with torch.autocast("cpu", enabled=False):
            outputs = {name: outputs[name].float() for name in ("boxes", "scores")} | {
                "feats": [features.detach().float()[:, :1] for features in outputs["feats"]]
            }
            classes = torch.zeros_like(image_indices)
            labels = {"batch_idx": image_indices, "cls": classes, "bboxes": boxes}
            return self.yolo.loss(labels, outputs)[0] / len(frame_pairs)


class RawOutputs(nn.Module):
    """A wrapper for export. Boxes are decoded outside the graph, where bf16 cannot round them."""

    def __init__(self, network: YoloP2) -> None:
        super().__init__()
        self.network = network

    def forward(self, frame_pairs: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(frame_pairs)
        return outputs["boxes"], outputs["scores"]
