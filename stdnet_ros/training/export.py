"""Writes a trained model as a bundle."""

import logging
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from stdnet_ros.inference.bundle import FORMAT_VERSION, WEIGHTS, Bundle, write_bundle
from stdnet_ros.inference.model_config import VERIFIER, VERIFIER_WEIGHTS, ModelConfig
from stdnet_ros.inference.self_test import compute_reference
from stdnet_ros.models import build_model
from stdnet_ros.models.base import TorchStage
from stdnet_ros.models.layers import fold_batch_norm
from stdnet_ros.models.verifier import VerifierNetwork


def save_bundle(
    config: ModelConfig, weights: dict[str, torch.Tensor], card: dict[str, Any], directory: Path
) -> Bundle:
    """Exports the float stages. `card` needs `name`, `classes` and `min_score`."""
    model = build_model(config, len(card["classes"]))
    model.load_state_dict(weights)
    stages = fold_batch_norm(model).get_stages()
    files = {file: _export_stage(stage, config.outputs[file]) for file, stage in stages.items()}
    files[WEIGHTS] = safetensors.torch.save(model.state_dict())
    card = {"format_version": FORMAT_VERSION, **config.to_card(), "metrics": {}} | card
    write_bundle(directory, files, card)
    reference = compute_reference(Bundle.open(directory))
    write_bundle(directory, files, card | {"reference": reference.round(3).tolist()})
    return Bundle.open(directory)


def export_verifier(model: VerifierNetwork) -> dict[str, bytes]:
    """Returns the verifier's files of a bundle."""
    weights = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    graph = _export_stage(model.get_stage(), ("logits",))
    return {VERIFIER: graph, VERIFIER_WEIGHTS: safetensors.torch.save(weights)}


def _export_stage(stage: TorchStage, output_names: tuple[str, ...]) -> bytes:
    dynamic_axes = dict.fromkeys(stage.dynamic_axes, torch.export.Dim.DYNAMIC)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about the exporter's internals
        program = torch.onnx.export(
            stage.module.eval(),
            tuple(stage.example_inputs.values()),
            input_names=list(stage.example_inputs),
            output_names=output_names,
            dynamic_shapes={"inputs": (dynamic_axes,) * len(stage.example_inputs)},
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    del graph.value_info[:]  # inferred again for each frame size
    for entry in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        entry.ClearField("metadata_props")  # stack traces, with paths of the training machine
    return bytes(model.SerializeToString())
