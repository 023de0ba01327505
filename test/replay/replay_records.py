"""Runs the stored clips through the public API and converts the results to JSON records.

A clip is `NAME.png`, its gray frames stacked vertically, and `NAME.json`, its field of view, stamps
and attitude quaternions. Both were rendered once by the simulator and are never regenerated.

The expected records are the outputs of release 0.3.0 with ONNX Runtime 1.32 and `RECORDED_OPENCV`.
After an intended change of behaviour, `python test/replay/replay_records.py` rewrites them; review
the difference before committing it.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from stdnet_ros import Camera, Detections, Detector, Tracker

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
RECORDED_OPENCV = "5.1."
CLIP_NAMES = "sky", "clutter"
DETECTOR_MODES = "fp32", "int8", "single-frame"
TRACKER_MODES = "attitude", "uncalibrated", "overlap"


@dataclass(frozen=True)
class Clip:
    images: list
    fov_degrees: float
    stamps: list
    attitudes: list


def load_clip(clip_name):
    path = DATA_DIRECTORY / "replay" / f"{clip_name}.json"
    metadata = json.loads(path.read_text())
    stack = cv2.imread(str(path.with_suffix(".png")), cv2.IMREAD_GRAYSCALE)
    return Clip(np.split(stack, len(metadata["stamps"])), **metadata)


def get_records_path(clip_name, variant):
    return DATA_DIRECTORY / "replay" / f"{clip_name}.{variant}.jsonl"


def load_records(clip_name, variant):
    """Returns one record for each frame. `variant` is a detector mode or a tracker mode."""
    return list(map(json.loads, get_records_path(clip_name, variant).read_text().splitlines()))


def save_records(clip_name, variant, records):
    """Writes `records` with floats rounded to 7 significant digits."""
    rounded = json.loads(json.dumps(records), parse_float=lambda text: float(f"{float(text):.7g}"))
    lines = [json.dumps(record, separators=(",", ":")) + "\n" for record in rounded]
    get_records_path(clip_name, variant).write_text("".join(lines))


def run_detector(clip, backend, mode):
    """Returns the `Detections` of each frame.

    `mode` is "fp32", "int8" (the default precision on a CPU) or "single-frame" (FP32, with a reset
    before each frame, so that there is no motion estimation and no reference frame).
    """
    model = DATA_DIRECTORY / "models" / "stdnet-lite"
    precision = "auto" if mode == "int8" else "fp32"
    detector = Detector(model, backend=backend, precision=precision, threads=1)
    frame_detections = []
    for image, stamp in zip(clip.images, clip.stamps, strict=True):
        if mode == "single-frame":
            detector.reset()
        frame_detections.append(detector.detect(image, stamp))
    return frame_detections


def encode_detections(detections):
    info = detections.info
    return {
        "stamp": detections.stamp,
        "boxes": detections.boxes.tolist(),
        "scores": detections.scores.tolist(),
        "class_ids": list(detections.class_ids),
        "health": info.health.name,
        "info": {
            "width": info.width,
            "height": info.height,
            "previous_stamp": info.previous_stamp,
            "regions_left_out": int(info.regions_left_out),
            "degraded": info.degraded,
        },
        "homography": None if info.homography is None else info.homography.tolist(),
    }


def decode_detections(record):
    boxes, scores = np.reshape(record["boxes"], (-1, 4)), np.array(record["scores"])
    detections = Detections(boxes, scores, record["stamp"], class_ids=record["class_ids"])
    homography = record["homography"] and np.array(record["homography"])
    info = replace(detections.info, homography=homography, **record["info"])
    return replace(detections, info=info)


def encode_track(track):
    return {
        "id": track.id,
        "state": track.state.name,
        "class_id": track.class_id,
        "box": track.box.tolist(),
        "score": track.score,
        "age": track.age,
        "time_since_seen": track.time_since_seen,
        "tubelet_length": len(track.tubelet),
        "camera_fixed": track.camera_fixed,
        "bearing": track.bearing,
        "line_of_sight_rate": track.line_of_sight_rate,
        "looming": track.looming,
        "threat": track.threat.name,
    }


def run_tracker(clip, frame_detections, mode):
    """Returns a record of the status and the tracks after each of `frame_detections`.

    `mode` is "attitude" (calibration and attitude), "uncalibrated" (motion compensation by the
    homography alone) or "overlap" (the same, with `link="overlap"`).
    """
    height, width = clip.images[0].shape
    camera = Camera.pinhole(width, height, clip.fov_degrees) if mode == "attitude" else None
    tracker = Tracker(camera, link="overlap" if mode == "overlap" else "distance")
    records = []
    for detections, attitude in zip(frame_detections, clip.attitudes, strict=True):
        tracker.clock = lambda stamp=detections.stamp: stamp
        if camera:
            tracker.attitude.add(detections.stamp, attitude)
        tracks = [encode_track(track) for track in tracker.update(detections)]
        status = tracker.status()
        records.append({"level": status.level.name, "causes": int(status.causes), "tracks": tracks})
    return records


def main():
    assert cv2.__version__.startswith(RECORDED_OPENCV), "set RECORDED_OPENCV to the version in use"
    for clip_name in CLIP_NAMES:
        clip = load_clip(clip_name)
        for mode in DETECTOR_MODES:
            frame_detections = run_detector(clip, "onnxruntime", mode)
            save_records(clip_name, mode, list(map(encode_detections, frame_detections)))
        stored_detections = list(map(decode_detections, load_records(clip_name, "fp32")))
        for mode in TRACKER_MODES:
            save_records(clip_name, mode, run_tracker(clip, stored_detections, mode))


if __name__ == "__main__":
    main()
