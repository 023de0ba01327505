"""The detector that the Python API, the commands and the node all run."""

import logging
import os
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from stdnet_ros.core.image import check_image, check_size
from stdnet_ros.core.types import MAX_DETECTIONS, Detections, FrameInfo, check_stamp
from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.inference.backends import BACKENDS, load_backend, load_fastest_backend
from stdnet_ros.inference.backends.base import BackendOptions, Candidates, Pipeline, PipelineState
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.families import get_family
from stdnet_ros.inference.frame_buffer import AlignedFrames, FrameBuffer, ImagePyramid
from stdnet_ros.inference.self_test import run_self_test
from stdnet_ros.inference.verifier import VerdictCache, Verifier
from stdnet_ros.settings import Settings, setting

MAX_CACHED_SIZES = 4
"""The number of frame sizes for which a loaded model keeps a pipeline."""

_LOG = logging.getLogger(__name__)
_MAX_THREADS = 4  # the layers are too small to gain from more
_FOREGROUND_MIN_SCORE = 0.3  # detections from this score are excluded from motion estimation


@dataclass(frozen=True)
class DetectorSettings(Settings):
    model: str = setting("stdnet-lite", "The name of a shipped model, or a bundle's directory.")
    backend: str = setting(
        "auto",
        "The inference backend; auto selects the fastest that is available.",
        choices=("auto", *BACKENDS),
    )
    min_score: float | None = setting(
        None,
        "The minimum score of a detection. The default, from the model card, is low so that weak "
        "detections can extend a track.",
        bounds=(0, 1),
        value_type=float,
        dynamic=True,
    )
    regions: int | None = setting(
        None,
        "The number of regions (for TinyDet, proposals) examined per frame. More regions detect "
        "larger flocks and take longer. The default is from the model card.",
        bounds=(1, MAX_DETECTIONS),
        value_type=int,
    )
    threads: int = setting(0, "Inference threads; 0 means one per core, up to 4.", bounds=(0, 256))
    precision: str = setting(
        "auto",
        "The network's arithmetic. auto selects fp16 on a GPU; on a CPU, the first available of "
        "int8, bf16 and fp32. int8 needs a quantised model, as `stdnet calibrate` writes.",
        choices=("auto", "fp32", "bf16", "int8"),
    )
    engine_cache: str = setting("~/.cache/stdnet_ros", "The directory for TensorRT engines.")


class LoadedModel:
    """A bundle on a backend, with a pipeline per frame size. Cameras share it."""

    def __init__(self, settings: DetectorSettings) -> None:
        self.settings, self.bundle = settings, Bundle.open(settings.model)
        self.family = get_family(self.bundle)
        self.options = BackendOptions(
            settings.regions or self.bundle.config.geometry.regions,
            settings.threads or min(cv2.getNumberOfCPUs(), _MAX_THREADS),
            settings.precision,
            settings.engine_cache,
        )
        if settings.backend == "auto":
            self.backend, self.gpu_unused = load_fastest_backend(self.bundle, self.options)
        else:
            self.backend = load_backend(settings.backend, self.bundle, self.options)
            self.gpu_unused = ""
        self.get_pipeline = lru_cache(MAX_CACHED_SIZES)(self.backend.create_pipeline)
        self.verifier = Verifier(self.bundle, self.backend) if self.bundle.verifier else None

    def reload_backend(self) -> None:
        self.get_pipeline.cache_clear()
        self.backend = load_backend(self.backend.name, self.bundle, self.backend.options)
        self.get_pipeline = lru_cache(MAX_CACHED_SIZES)(self.backend.create_pipeline)


@dataclass
class StreamState:
    """Everything that the detector carries from one frame of a camera to the next."""

    frame_buffer: FrameBuffer | None = None
    foreground_boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    pipeline_state: PipelineState = field(default_factory=PipelineState)
    verdicts: VerdictCache | None = None
    degraded: str = ""


class Detector:
    """Detects flying objects in the frames of one camera. Takes `DetectorSettings` as keywords."""

    def __init__(
        self, model: str | os.PathLike[str] | LoadedModel = DetectorSettings.model, **settings: Any
    ) -> None:
        is_shared = isinstance(model, LoadedModel)
        if not isinstance(model, LoadedModel):
            name = os.fspath(model) if isinstance(model, os.PathLike) else model
            model = LoadedModel(DetectorSettings(model=name, **settings))
        elif settings:
            raise StdnetError(f"a loaded model already has its settings: {', '.join(settings)}")
        self.loaded_model, self._stream = model, StreamState()
        self.settings, self.bundle, self.options = model.settings, model.bundle, model.options
        self.regions, self.threads = model.options.regions, model.options.threads
        self.backend, self.precision = model.backend.name, model.backend.precision
        self.gpu_unused = model.gpu_unused
        """Why backend "auto" selected the CPU on a machine with an NVIDIA GPU."""
        self.thresholds = self.bundle.config.thresholds
        min_score = self.settings.min_score
        self.min_score = self.bundle.min_score if min_score is None else min_score
        if not is_shared:
            _LOG.info("%s", self)

    def __str__(self) -> str:
        details = f"{self.precision}, {self.loaded_model.backend.hardware}"
        reason = f", since {self.gpu_unused}" if self.gpu_unused else ""
        return f"{self.bundle.name} on {self.backend} ({details}){reason}"

    def prepare(self, width: int, height: int, wait: bool = True) -> None:
        """Compiles the model for a frame size, so that the first frame is not delayed.

        Building TensorRT engines takes minutes, once. Without `wait` it continues in the
        background, as for any unexpected size, and frames run on the CPU meanwhile.
        """
        check_size(width, height)
        pipeline = self.loaded_model.get_pipeline(width, height)
        if wait:
            pipeline.wait_until_ready()
            if pipeline.degraded and self.settings.backend != "auto":
                raise StdnetError(pipeline.degraded)

    def self_test(self, width: int, height: int) -> None:
        """Raises StdnetError unless a test pattern of this size gives the model's reference."""
        self.prepare(width, height)
        pipeline = self.loaded_model.get_pipeline(width, height)
        run_self_test(pipeline, self.bundle, self.options, (width, height))

    def for_another_camera(self) -> "Detector":
        """A detector with its own stream state and the same loaded model, for the same thread."""
        other = Detector(self.loaded_model)
        other.min_score = self.min_score
        return other

    def reset(self) -> None:
        """Discards the previous frames, to start a new sequence."""
        self._stream.pipeline_state = PipelineState()
        if self._stream.frame_buffer:
            self._stream.frame_buffer.clear()

    def detect(self, image: np.ndarray, stamp: float) -> Detections:
        """Detects the objects in a gray or BGR `image` of any size, taken at `stamp` seconds.

        A new size, a stamp before the last one or a pause of over a second starts a new sequence.
        """
        check_image(image)
        stamp, size, stream = check_stamp(stamp), image.shape[1::-1], self._stream
        pipeline = self.loaded_model.get_pipeline(*size)
        if stream.frame_buffer is None or stream.frame_buffer.size != size:
            stream.frame_buffer = FrameBuffer(
                size[0],
                size[1],
                self.bundle.config.input.frame_offsets_s,
                bool(self.bundle.verifier),
            )
        aligned = stream.frame_buffer.add_frame(
            image, stamp, stream.foreground_boxes, pipeline.upload_frame
        )
        candidates, degraded = self._run_with_retry(pipeline, aligned.frames)
        if degraded != stream.degraded:
            stream.degraded = degraded
            _LOG.warning("%s", degraded or "{}x{} runs on {}".format(*size, self.backend))

        # The verifier changes scores in both directions, so `min_score` applies after it.
        floor = min(
            self.min_score, self.bundle.min_score if self.bundle.verifier else _FOREGROUND_MIN_SCORE
        )
        candidates = self.loaded_model.family.suppress_duplicates(
            candidates, stream.frame_buffer.size, floor
        )
        stream.foreground_boxes = candidates.boxes[candidates.scores >= _FOREGROUND_MIN_SCORE]
        (boxes, scores, classes, left_out_count), class_scores = self._verify_candidates(
            candidates, aligned
        )
        info = FrameInfo(
            *stream.frame_buffer.size,
            homography=aligned.homography,
            previous_stamp=aligned.previous_stamp,
            regions_left_out=left_out_count,
            degraded=degraded,
            health=aligned.health,
            visibility=aligned.visibility,
            thresholds=self.thresholds,
        )
        keep = scores >= self.min_score
        class_ids = tuple(self.bundle.classes[index] for index in classes[keep].tolist())
        return Detections(
            boxes[keep],
            scores[keep],
            stamp,
            info,
            class_ids,
            None if class_scores is None else class_scores[keep],
        )

    def _verify_candidates(
        self, candidates: Candidates, aligned: AlignedFrames
    ) -> tuple[Candidates, np.ndarray | None]:
        """The rescored candidates, best first, and their class scores."""
        verifier, config, stream = self.loaded_model.verifier, self.bundle.verifier, self._stream
        if not (verifier and config):
            return candidates, None
        stream.verdicts = stream.verdicts or VerdictCache(config)
        scores, class_scores = stream.verdicts.verify_candidates(
            candidates.boxes,
            candidates.scores,
            aligned.frames[0].stamp,
            aligned.alignment,
            lambda index: verifier.classify_box(aligned, candidates.boxes[index]),
        )
        order = np.argsort(-scores, kind="stable")
        return candidates._replace(scores=scores).select_rows(order), class_scores[order]

    def _run_with_retry(
        self, pipeline: Pipeline, frames: tuple[ImagePyramid, ...]
    ) -> tuple[Candidates, str]:
        """The candidates, and the reason for any degradation. A failed backend is reloaded once."""
        try:
            return pipeline(frames, self._stream.pipeline_state), pipeline.degraded
        except Exception as error:  # the runtimes share no narrower class
            cause = f"{self.backend} failed: {format_error(error)}"
        try:
            self.loaded_model.reload_backend()
            pipeline = self.loaded_model.get_pipeline(*frames[0].levels[0].shape[::-1])
            return pipeline(frames, self._stream.pipeline_state), f"{cause}; it was loaded again"
        except Exception as error:
            raise StdnetError(f"{cause}; and again: {format_error(error)}") from error
