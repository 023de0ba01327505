"""Rescores the strongest candidates of one camera with the verifier, within a fixed budget."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stdnet_ros.core.boxes import get_centres, get_sizes, transform_points
from stdnet_ros.core.types import FLYING_CLASSES
from stdnet_ros.inference.backends import load_cpu_backend
from stdnet_ros.inference.backends.base import Backend
from stdnet_ros.inference.backends.cpu import CpuBackend
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.frame_buffer import AlignedFrames
from stdnet_ros.inference.model_config import VERIFIER, VerifierConfig
from stdnet_ros.inference.tubelets import VIEWS_SHAPE, make_views, sample_patches, select_frames

_OUTPUT_COUNT = 1 + len(FLYING_CLASSES)
_MIN_MATCH_DISTANCE_PX = 5.0
_MATCH_DISTANCE_PER_SIZE = 0.6
_MAX_LOGIT = 12.0


class Verifier:
    """The verifier's network. Its crops are made on the host, so it runs on the CPU."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        if not isinstance(backend, CpuBackend):
            backend = load_cpu_backend(bundle, replace(backend.options, precision="fp32"))
        assert isinstance(backend, CpuBackend)
        graph = bundle.read_file(VERIFIER)
        (self._stage,) = backend.compile_stages(VERIFIER, graph, [(1, *VIEWS_SHAPE)])
        self._stage.run()  # warm-up

    def classify_box(self, aligned: AlignedFrames, box: np.ndarray) -> np.ndarray:
        """Returns the logit of flying against ground, and the logits of `FLYING_CLASSES`."""
        self._stage.input[0] = make_views(*sample_patches(select_frames(aligned), box))
        self._stage.run()
        return self._stage.outputs[0][0].copy()


class VerdictCache:
    """The verifier's latest outputs for the candidates of the previous frame.

    A candidate that has not moved far inherits them, so the network does not run in every frame.
    """

    def __init__(self, config: VerifierConfig) -> None:
        self._config = config
        self._centres, self._sizes = np.empty((0, 2)), np.empty(0)
        self._outputs, self._stamps = np.empty((0, _OUTPUT_COUNT)), np.empty(0)

    def verify_candidates(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        stamp: float,
        alignment: np.ndarray | None,
        classify: Callable[[int], np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the new scores, and (N, 5) probabilities of `FLYING_CLASSES` and ground.

        `scores` are in decreasing order. `alignment` maps the previous frame to this one, and
        `classify` runs the network on a candidate. An unverified candidate's probabilities are 0.
        """
        config = self._config
        count = int(np.count_nonzero(scores >= config.min_score))
        centres, sizes = get_centres(boxes[:count]), get_sizes(boxes[:count]).max(1)
        outputs, stamps = np.zeros((len(boxes), _OUTPUT_COUNT)), np.full(len(boxes), -np.inf)
        if count and len(self._stamps) and alignment is not None:
            offsets = centres[:, None] - transform_points(alignment, self._centres)
            limits = _MIN_MATCH_DISTANCE_PX + _MATCH_DISTANCE_PER_SIZE * sizes[:, None]
            distances = np.hypot(offsets[..., 0], offsets[..., 1]) / limits
            distances[np.abs(np.log2(sizes[:, None] / self._sizes)) > 1] = np.inf
            (rows,) = (distances.min(1) < 1).nonzero()
            columns = distances.argmin(1)[rows]
            outputs[rows], stamps[rows] = self._outputs[columns], self._stamps[columns]
        ages = np.minimum(stamp - stamps[:count], 4 * config.interval_s)
        (due,) = (ages >= config.interval_s).nonzero()
        for index in due[np.argsort(-ages[due] * scores[due], kind="stable")][
            : config.budget
        ].tolist():
            weight = config.smoothing * (stamps[index] > -np.inf)
            outputs[index] = weight * outputs[index] + (1 - weight) * classify(index)
            stamps[index] = stamp
        (verified,) = (stamps > -np.inf).nonzero()
        self._centres, self._sizes = centres[verified], sizes[verified]
        self._outputs, self._stamps = outputs[verified], stamps[verified]

        logits = np.log(scores / (1 - scores).clip(min=1e-12) + 1e-12).clip(-_MAX_LOGIT, _MAX_LOGIT)
        logits = (
            config.detector_weight * logits + config.verifier_weight * outputs[:, 0] + config.bias
        )
        odds = np.exp(outputs[:, 1:] - outputs[:, 1:].max(1, keepdims=True))
        flying = 1 / (1 + np.exp(-outputs[:, :1]))
        probabilities = np.hstack([flying * odds / odds.sum(1, keepdims=True), 1 - flying])
        return 1 / (1 + np.exp(-logits)), probabilities * (stamps > -np.inf)[:, None]
