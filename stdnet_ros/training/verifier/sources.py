"""Divides the training data into mining jobs, and runs them."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path

import numpy as np

from stdnet_ros.core.boxes import get_centres
from stdnet_ros.inference.backends.base import Pipeline, PipelineState
from stdnet_ros.inference.detector import Detector
from stdnet_ros.inference.frame_buffer import ImagePyramid
from stdnet_ros.inference.tubelets import PATCH_SIZE
from stdnet_ros.io.annotations.dataset import Sample, read_sample_images
from stdnet_ros.io.annotations.types import GroundTruth
from stdnet_ros.training.config import SourceConfig
from stdnet_ros.training.data.parallel import map_parallel
from stdnet_ros.training.verifier.mining import MinedPatch, mine_sequence, mine_still

_MAX_FRAMES_PER_SOURCE = 1500
_MIN_FRAMES_PER_SEQUENCE = 24
_ZOOMS = 1.0, 1.6, 0.65  # a source with few frames is mined at several scales
_MIN_SCORE = 0.02
_CENTRE_RADIUS_PX = 7

Source = tuple[SourceConfig, Sequence[Sample] | Sequence[np.ndarray]]


def mine_sources(
    bundle_directory: Path, sources: Sequence[Source], seed: int
) -> list[tuple[float, list[MinedPatch]]]:
    """Returns each source's share and patches. A source has samples, or negative images."""
    rng, mined = np.random.default_rng(seed), []
    for source, items in sources:
        jobs = [(int(rng.integers(2**62)), *job) for job in _list_jobs(rng, items)]
        results = map_parallel(partial(_run_job, bundle_directory, source), jobs, "mining")
        mined.append((source.share, [patch for result in results for patch in result]))
    return mined


def _list_jobs(rng: np.random.Generator, items: Sequence) -> list[tuple[object, float]]:
    stills = [item for item in items if not getattr(item, "frame_number", 0)]
    frames = (item for item in items if getattr(item, "frame_number", 0))
    sequences = [list(group) for _, group in groupby(frames, lambda sample: sample.sequence_id)]
    jobs: list[tuple[object, float]] = [(still, 1.0) for still in stills]
    for sequence in sequences:
        limit = max(_MAX_FRAMES_PER_SOURCE // len(sequences), _MIN_FRAMES_PER_SEQUENCE)
        for zoom in _ZOOMS[: max(2 * limit // len(sequence), 1)]:
            start = rng.integers(max(len(sequence) - limit, 0) + 1)
            jobs.append((sequence[start : start + limit], zoom))
    return jobs


@cache
def _load_detector(bundle_directory: Path) -> Detector:
    return Detector(bundle_directory, min_score=_MIN_SCORE, threads=1)


def _run_job(
    bundle_directory: Path,
    source: SourceConfig,
    job: tuple[int, list[Sample] | Sample | np.ndarray, float],
) -> list[MinedPatch]:
    seed, item, zoom = job
    rng, detector = np.random.default_rng(seed), _load_detector(bundle_directory)
    if isinstance(item, list):
        return mine_sequence(rng, detector, source, item, zoom)
    if isinstance(item, np.ndarray):
        return mine_still(rng, detector, source, item, GroundTruth())
    ((_, image),) = read_sample_images([item])
    # Whole blocks, so that stills of similar sizes share one compiled pipeline.
    height, width = (max(side // 32 * 32, min(side, 32)) for side in image.shape[:2])
    return mine_still(rng, detector, source, image[:height, :width], item.ground_truth)


def score_centre(bundle_directory: Path, current: np.ndarray, reference: np.ndarray) -> float:
    """Returns the detector's best score near the centre of a patch."""
    pipeline, frames = _load_patch_pipeline(bundle_directory)
    for frame, patch in zip(frames, (current, reference), strict=True):
        frame.levels[0][:] = patch
        frame.update_levels()
    candidates = pipeline(frames, PipelineState())
    is_central = np.abs(get_centres(candidates.boxes) - PATCH_SIZE / 2).max(1) < _CENTRE_RADIUS_PX
    return float(candidates.scores[is_central].max(initial=0))


@cache
def _load_patch_pipeline(bundle_directory: Path) -> tuple[Pipeline, list[ImagePyramid]]:
    model = Detector(bundle_directory, regions=6, threads=1).loaded_model
    frames = [ImagePyramid(PATCH_SIZE, PATCH_SIZE) for _ in range(2)]
    return model.get_pipeline(PATCH_SIZE, PATCH_SIZE), frames
