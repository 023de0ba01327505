"""Trains the verifier and adds it to a bundle. Each finished chunk and checkpoint is reused."""

import hashlib
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from stdnet_ros.core.boxes import make_boxes
from stdnet_ros.inference.bundle import WEIGHTS, Bundle
from stdnet_ros.models.verifier import VerifierNetwork
from stdnet_ros.sim.cutouts import extract_cutout
from stdnet_ros.sim.sprites import Sprite
from stdnet_ros.training.config import SourceConfig, TrainConfig
from stdnet_ros.training.data.assets import generate_assets
from stdnet_ros.training.data.dataset import TrainingData
from stdnet_ros.training.data.frame_cache import FrameCache
from stdnet_ros.training.distributed import DistributedContext
from stdnet_ros.training.optimizer import Optimizer
from stdnet_ros.training.verifier.mining import Content, MinedPatch
from stdnet_ros.training.verifier.samples import SampleGenerator
from stdnet_ros.training.verifier.sources import mine_sources, score_centre
from stdnet_ros.training.verifier.trainer import Samples, run_steps
from stdnet_ros.utils.atomic import write_atomically

_CHUNK_SIZE = 10_000
_CHECKPOINT_INTERVAL_STEPS = 500
_MAX_LANDSCAPES, _MAX_CLUTTER_IMAGES = 200, 120
_MIN_CUTOUT_SIZE, _MIN_CUTOUT_CONTRAST_TO_NOISE = 8, 14


def train_verifier(
    config: TrainConfig,
    data: TrainingData,
    detector_bundle: Bundle,
    context: DistributedContext,
    directory: Path,
) -> VerifierNetwork:
    """Trains on the candidates that `detector_bundle` proposes in `data`."""
    checksum = detector_bundle.card["sha256"][WEIGHTS]
    key = repr((config.seed, config.footage, checksum, data.compute_fingerprint()))
    directory = directory / hashlib.sha256(key.encode()).hexdigest()[:12]
    checkpoint_path = directory / f"{config.verifier_samples}-{config.verifier_steps}.pt"
    torch.manual_seed(config.seed)
    model = VerifierNetwork().to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer, start = Optimizer(model, "muon", 0.0), 0
    if checkpoint_path.exists():
        state = torch.load(checkpoint_path, "cpu", weights_only=True)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimiser"])
        start = state["step"]
    if steps := range(start, config.verifier_steps):
        samples = load_samples(config, data, detector_bundle.directory, directory)
        losses = run_steps(model, optimizer, context, samples, steps, config.seed)
        for step, _ in enumerate(tqdm(losses, "verifier", steps.stop, initial=start), start + 1):
            if step % _CHECKPOINT_INTERVAL_STEPS == 0 or step == steps.stop:
                state = {"model": model.state_dict(), "optimiser": optimizer.state_dict()}
                with write_atomically(checkpoint_path) as partial_path:
                    torch.save(state | {"step": step}, partial_path)
    return model.cpu().eval()


def load_samples(
    config: TrainConfig, data: TrainingData, bundle_directory: Path, directory: Path
) -> Samples:
    """Reads the chunks of samples in `directory`, and first generates those that are missing."""
    get_generator = cache(partial(_create_generator, config, data, bundle_directory, directory))
    chunks = []
    for start in tqdm(range(0, config.verifier_samples, _CHUNK_SIZE), "samples", disable=None):
        count = min(config.verifier_samples - start, _CHUNK_SIZE)
        if not (path := directory / f"samples-{start}-{count}.npz").exists():
            rng = np.random.default_rng([config.seed, start])
            views, labels = zip(
                *(get_generator().draw_sample(rng) for _ in range(count)), strict=True
            )
            with write_atomically(path) as partial_path:
                np.savez(partial_path, views=views, labels=labels)
        with np.load(path) as chunk:
            chunks.append(Samples(chunk["views"], chunk["labels"]))
    return Samples(*map(np.concatenate, zip(*chunks, strict=True)))


def _create_generator(
    config: TrainConfig, data: TrainingData, bundle_directory: Path, directory: Path
) -> SampleGenerator:
    stills = [(source, samples) for source, samples in data.sources if not samples[0].frame_number]
    photos = FrameCache(TrainingData(stills, [], data.classes), directory, False)
    counts = min(config.landscapes, _MAX_LANDSCAPES), min(config.grounds, _MAX_CLUTTER_IMAGES)
    assets = generate_assets(replace(config, landscapes=counts[0], grounds=counts[1]), photos, ())
    procedural = [
        (
            SourceConfig(share=share, labels="none", sky=sky),
            [photos.read_frames(clip)[0] for clip in clips],
        )
        for share, sky, clips in [
            (config.simulated_share, True, assets.landscapes),
            (config.ground_share / 2, False, assets.clutter),
        ]
    ]
    mined = mine_sources(bundle_directory, [*data.sources, *procedural], config.seed)
    cutouts = [sprite for _, patches in mined for sprite in map(_extract_sprite, patches) if sprite]
    rng, score = np.random.default_rng(config.seed), partial(score_centre, bundle_directory)
    return SampleGenerator(rng, mined, assets.sprites, cutouts, score)


def _extract_sprite(patch: MinedPatch) -> Sprite | None:
    if patch.content is not Content.FLYING or patch.size.max() < _MIN_CUTOUT_SIZE:
        return None
    luma = patch.patches[0]
    cutout = extract_cutout(luma, make_boxes(np.full(2, len(luma) / 2), patch.size + 10))
    if not cutout or cutout.contrast_to_noise < _MIN_CUTOUT_CONTRAST_TO_NOISE:
        return None
    return replace(cutout.sprite, class_name=patch.class_name)
