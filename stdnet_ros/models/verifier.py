"""The verifier: classifies one candidate from its tubelet of crops."""

import safetensors.torch
import torch
from torch import Tensor, nn

from stdnet_ros.core.types import FLYING_CLASSES
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.model_config import VERIFIER_WEIGHTS
from stdnet_ros.inference.tubelets import VIEW_SIZE, VIEWS_SHAPE
from stdnet_ros.models.base import StageAdapter, TorchStage
from stdnet_ros.models.layers import build_convolutions, fold_batch_norm

_MIN_CONTRAST = 3.0  # gray levels; limits the amplification of noise in a uniform view

# Rows of kernel size, output channels and stride.
_DETAIL_LAYERS = [(5, 32, 2), (3, 32, 1), (3, 48, 2), (3, 64, 2), (3, 96, 2)]
_SURROUNDINGS_LAYERS = [(3, 24, 2), (3, 32, 2), (3, 48, 2), (3, 64, 2)]
_CONTEXT_LAYERS = [(3, 8, 2), (3, 16, 2), (3, 32, 2), (3, 32, 2)]


class ViewEncoder(nn.Module):
    """Encodes the frames of one scale. The first frame is the current one."""

    def __init__(self, frame_count: int, layers: list[tuple[int, int, int]]) -> None:
        super().__init__()
        self.convolutions = build_convolutions(frame_count, layers)
        side = VIEW_SIZE >> sum(stride == 2 for _, _, stride in layers)
        self.feature_count = layers[-1][1] * side**2 + 1 + frame_count

    def forward(self, frames: Tensor) -> Tensor:
        """Maps (B, frames, H, W) gray levels to (B, `feature_count`)."""
        current = frames[:, :1]
        centred = current - current.mean((2, 3), keepdim=True)
        contrast = centred.abs().mean((2, 3), keepdim=True) + _MIN_CONTRAST
        is_present = frames.mean((2, 3), keepdim=True).clamp(max=1)
        changes = (frames - current) * is_present
        channels = torch.cat([centred, changes[:, 1:]], 1) if frames.shape[1] > 1 else centred
        features = self.convolutions(channels / (2 * contrast))
        scalars = torch.cat([contrast.log() - 2, 1 - is_present], 1)
        return torch.cat([features.flatten(1), 2 * scalars.flatten(1)], 1)


class VerifierNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.detail = ViewEncoder(3, _DETAIL_LAYERS)
        self.surroundings = ViewEncoder(3, _SURROUNDINGS_LAYERS)
        self.context = ViewEncoder(1, _CONTEXT_LAYERS)
        feature_count = sum(
            encoder.feature_count for encoder in (self.detail, self.surroundings, self.context)
        )
        self.head = nn.Sequential(
            nn.Linear(feature_count, 192), nn.ReLU(), nn.Linear(192, 1 + len(FLYING_CLASSES))
        )

    def forward(self, views: Tensor) -> Tensor:
        """Maps (B, 7, H, W) bytes to the logit of flying against ground, then the class logits."""
        views = views.float()
        features = [
            self.detail(views[:, :3]),
            self.surroundings(views[:, 3:6]),
            self.context(views[:, 6:]),
        ]
        return self.head(torch.cat(features, 1))

    def get_stage(self) -> TorchStage:
        module = StageAdapter(fold_batch_norm(self).requires_grad_(False), nn.Module.__call__)
        return TorchStage(module, {"views": torch.zeros(1, *VIEWS_SHAPE, dtype=torch.uint8)}, [])


def load_verifier(bundle: Bundle) -> VerifierNetwork:
    model = VerifierNetwork()
    model.load_state_dict(safetensors.torch.load(bundle.read_file(VERIFIER_WEIGHTS)))
    return model.eval()
