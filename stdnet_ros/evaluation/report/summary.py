"""The stored results of an evaluation: metrics.json, timing.json and details.json."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stdnet_ros.evaluation.clip_result import GALLERY_NAMES, ClipResult
from stdnet_ros.evaluation.metrics import detection
from stdnet_ros.evaluation.metrics.aot import compute_aot_metrics
from stdnet_ros.evaluation.metrics.tracking import compute_tracking_metrics, find_false_tracks
from stdnet_ros.evaluation.report.gallery import GALLERY_SIZE
from stdnet_ros.io.parsing import locate_errors
from stdnet_ros.utils.atomic import write_atomically

FORMAT_VERSION = 1
_GAP_FACTOR = 2.5  # a gap is an interval between outputs of more than this times the median

METRICS = {
    "Detection": {
        "centre_ap": "Centre AP",
        "near_recall": "Near recall",
        "centre_recall_at_1_fppi": "Recall at 1 FPPI, by centre",
        "centre_fppi_at_recall_50": "FPPI at recall 0.5, by centre",
        "suggested_threshold": "Suggested threshold",
        "labels": "Labels",
    },
    "Detection by IoU": {
        "ap50": "AP50",
        "ap": "AP50:95",
        "ap50_extra_small": "AP50, up to 256 px²",
        "ap_extra_small": "AP50:95, up to 256 px²",
        "ar50_extra_small": "AR50, up to 256 px²",
        "ar_extra_small": "AR50:95, up to 256 px²",
        "recall_at_1_fppi": "Recall at 1 FPPI",
        "fppi_at_recall_50": "FPPI at recall 0.5",
    },
    "Tracking": {"hota": "HOTA", "idf1": "IDF1", "id_switches": "Id switches"},
    "Sense and avoid": {
        "encounters": "Encounters",
        "encounters_tracked": "Fraction tracked",
        "confirmation_delay": "Confirmation delay, median, s",
        "confirmation_delay_worst": "Confirmation delay, worst, s",
        "false_tracks": "False tracks",
        "false_tracks_per_hour": "False tracks per hour",
        "false_tracks_per_hour_bound": "False tracks per hour, 95% upper bound",
    },
    "Airborne Object Tracking": {
        "aot_encounters": "Valid encounters",
        "aot_edr": "Encounter detection rate (EDR)",
        "aot_hfar": "Hourly false alarm rate (HFAR)",
        "aot_afdr": "Frame-level detection rate (AFDR)",
        "aot_fppi": "False positives per image",
    },
    "Replay": {
        "seconds": "Duration, s",
        "frames": "Frames",
        "frames_answered": "Frames processed",
        "answers_per_second": "Output rate, Hz",
        "detections_per_frame": "Detections per frame",
        "tracks": "Confirmed tracks",
        "tracks_per_hour": "Confirmed tracks per hour",
        "gaps": "Gaps",
        "longest_gap": "Longest gap between outputs, s",
        "blind_share": "Fraction of time BLIND",
    },
}
"""The scalar keys of metrics.json and their titles. An unmeasurable metric is null."""
METRIC_NAMES = [name for group in METRICS.values() for name in group]


class Summary(NamedTuple):
    metrics: dict[str, Any]  # deterministic, unlike `timing`
    timing: dict[str, Any]
    details: dict[str, Any]  # the report's timelines and galleries

    @classmethod
    def from_clips(cls, clips: Sequence[ClipResult], failed: dict, settings: dict) -> "Summary":
        """`failed` maps the path of each unreadable input to its error message."""
        frames = [frame for clip in clips for frame in clip.labelled_frames]
        classes = {name for clip in clips for name in clip.classes if name}
        label_classes = {name for frame in frames for name in frame.ground_truth.class_names}
        by_class = len(classes) > 1 and bool(classes & label_classes)
        metrics: dict[str, Any] = {"format_version": FORMAT_VERSION}
        metrics |= dict.fromkeys(METRIC_NAMES) | _compute_replay_metrics(clips)
        if frames:
            metrics |= detection.compute_detection_metrics(frames, by_class)
            metrics |= compute_tracking_metrics([clip.tracking_frames for clip in clips])
            metrics |= compute_aot_metrics([clip.aot_frames for clip in clips])
        metrics |= {
            "by_class": by_class,
            "scored": clips[0].detection_source,
            "settings": settings,
            "inputs": [_summarize_clip(clip, by_class) for clip in clips],
            "failed": failed,
        }
        timing = {"times_real_time": metrics["seconds"] / sum(clip.wall_time_s for clip in clips)}
        if latencies := [latency for clip in clips for latency in clip.latencies_ms]:
            values = np.percentile(latencies, np.arange(101)).round(3).tolist()
            timing |= {"p50_ms": values[50], "p99_ms": values[99], "percentiles_ms": values}
        galleries = {name: _merge_galleries(clips, name) for name in GALLERY_NAMES}
        details = {"timelines": list(map(_create_timeline, clips)), "galleries": galleries}
        return cls(metrics, timing, details)

    @classmethod
    def load(cls, path: Path) -> "Summary":
        path = path.parent if path.is_file() else path
        with locate_errors(f"{path}: not the results of `stdnet eval`", OSError):
            summary = cls(*(json.loads((path / f"{n}.json").read_bytes()) for n in cls._fields))
            if summary.metrics["format_version"] > FORMAT_VERSION:
                raise ValueError(f"this release reads format_version {FORMAT_VERSION}")
        return summary._replace(metrics=dict.fromkeys(METRIC_NAMES) | summary.metrics)

    def save(self, directory: Path) -> None:
        for name, content in reversed(self._asdict().items()):  # metrics.json appears last
            with write_atomically(directory / f"{name}.json") as partial:
                partial.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")


def _get_intervals(clip: ClipResult) -> np.ndarray:
    return np.diff(clip.times).clip(min=0)


def _get_duration(clip: ClipResult) -> float:
    return float(clip.times[-1] + (np.median(_get_intervals(clip)) if clip.times[1:] else 0))


def _get_status_spans(clip: ClipResult) -> list[dict[str, Any]]:
    ends = [time for time, _, _ in clip.status_changes[1:]] + [_get_duration(clip)]
    return [
        {"start": start, "end": end, "level": level, "reason": reason}
        for (start, level, reason), end in zip(clip.status_changes, ends, strict=False)
    ]


def _compute_replay_metrics(clips: Sequence[ClipResult]) -> dict[str, Any]:
    duration, output_count = sum(map(_get_duration, clips)), sum(len(clip.times) for clip in clips)
    metrics = {
        "seconds": duration,
        "frames": sum(clip.frame_count for clip in clips),
        "frames_answered": output_count,
        "detections_per_frame": sum(clip.detection_count for clip in clips) / output_count,
        "tracks": sum(len(clip.track_spans) for clip in clips),
    }
    intervals = [_get_intervals(clip) for clip in clips if clip.times[1:]]
    if not duration or not intervals:
        return metrics
    spans = [span for clip in clips for span in _get_status_spans(clip) if span["level"] == "BLIND"]
    return metrics | {
        "answers_per_second": output_count / duration,
        "tracks_per_hour": 3600 * metrics["tracks"] / duration,
        "gaps": sum(int((steps > _GAP_FACTOR * np.median(steps)).sum()) for steps in intervals),
        "longest_gap": float(max(steps.max() for steps in intervals)),
        "blind_share": sum(span["end"] - span["start"] for span in spans) / duration,
    }


def _summarize_clip(clip: ClipResult, by_class: bool) -> dict[str, Any]:
    frames = clip.tracking_frames
    return {
        "name": clip.name,
        "labels": clip.label_source,
        "partial": clip.is_partial,
        "faults": clip.warnings,
        **_compute_replay_metrics([clip]),
        **detection.compute_centre_metrics(clip.labelled_frames, by_class),
        "false_tracks": len(find_false_tracks(frames)) if frames else None,
    }


def _create_timeline(clip: ClipResult) -> dict[str, Any]:
    false_ids, objects = find_false_tracks(clip.tracking_frames), dict[int, dict]()
    for time, object_ids, _, _ in clip.tracking_frames:
        for object_id in object_ids:
            objects.setdefault(object_id, {"id": object_id, "start": time})["end"] = time
    return {
        "name": clip.name,
        "seconds": _get_duration(clip),
        "status": _get_status_spans(clip),
        "objects": [span for span in objects.values() if span["id"] >= 0],
        "tracks": [span | {"false": span["id"] in false_ids} for span in clip.track_spans.values()],
    }


def _merge_galleries(clips: Sequence[ClipResult], name: str) -> list[dict[str, Any]]:
    entries = [e | {"input": clip.name} for clip in clips for e in clip.galleries[name].values()]
    return sorted(entries, key=lambda entry: -entry["rank"])[:GALLERY_SIZE]
