"""Muon, AdamW and SGD behind one interface, and the learning-rate schedule."""

import math

import torch
from torch import Tensor, nn

from stdnet_ros.training.config import TrainConfig
from stdnet_ros.training.distributed import DistributedContext

_OUTPUT_LAYERS = "head.2.weight", "guess.weight", "answer.weight"


class _Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each kernel's update orthogonalised and scaled to match AdamW's.

    `torch.optim.Muon` accepts only matrices and always uses bf16, which some CPUs must emulate.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            if kernel not in self.state:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            momentum = self.state[kernel]["momentum"].lerp_(kernel.grad, 0.05)
            direction = kernel.grad.lerp(momentum, 0.95).movedim(1, -1)  # channels-last order
            update = _orthogonalise_matrix(direction.reshape(len(kernel), -1))
            scale = 0.2 * max(update.shape) ** 0.5
            kernel.mul_(1 - 0.03 * group["lr"])
            kernel.movedim(1, -1).sub_(update.view(direction.shape), alpha=scale * group["lr"])


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Brings the singular values near 1 with five Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise_matrix(matrix.T).T.contiguous()
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = gram.addmm(gram, gram, beta=-4.775, alpha=2.0315)
        matrix = matrix.addmm(polynomial, matrix, beta=3.4445)
    return matrix


class Optimizer:
    """`algorithm` is sgd, adamw or muon: Muon for hidden kernels and AdamW for the rest."""

    def __init__(self, model: nn.Module, algorithm: str, weight_decay: float) -> None:
        self._model, kernels, others = model, list[Tensor](), list[Tensor]()
        for name, tensor in model.named_parameters():
            is_large = len(tensor) >= 16 and tensor[0].numel() >= 32
            uses_muon = algorithm == "muon" and is_large and not name.endswith(_OUTPUT_LAYERS)
            (kernels if uses_muon else others).append(tensor)
        self._optimizers: list[torch.optim.Optimizer] = [_Muon(kernels, {})] if kernels else []
        self._optimizers.append(
            torch.optim.SGD(others, momentum=0.9, weight_decay=weight_decay)
            if algorithm == "sgd"
            else torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=weight_decay)
        )

    def step(self, loss: Tensor, learning_rate: float, context: DistributedContext) -> None:
        self._model.zero_grad()
        context.scaler.scale(loss).backward()
        for optimizer in self._optimizers:
            context.scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(self._model.parameters(), 5.0, foreach=True)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            with torch.autocast(context.device.type, torch.bfloat16, context.precision == "bf16"):
                context.scaler.step(optimizer)
        context.scaler.update()

    def state_dict(self) -> list[dict]:
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def load_state_dict(self, states: list[dict]) -> None:
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)


def compute_learning_rate(config: TrainConfig, step: int, progress: float) -> float:
    """Linear warm-up, over at most a tenth of the run, and cosine decay to 0."""
    warm_up = min(max((step + 1) / config.warm_up, 10 * progress), 1)
    return config.learning_rate * warm_up * (1 + math.cos(math.pi * progress)) / 2
