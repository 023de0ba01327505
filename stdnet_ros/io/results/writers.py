"""Writes results atomically, in each output format."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from typing import Any

from stdnet_ros.core.boxes import get_centres
from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations.coco import open_coco_writer
from stdnet_ros.io.annotations.mot import format_result_row, is_result_file, update_result_marker
from stdnet_ros.io.results import JSONL_VERSION, OUTPUT_SUFFIXES, FrameResult, OutputInfo
from stdnet_ros.io.sources import get_input_name
from stdnet_ros.io.visualization import draw_overlays, get_detection_overlays
from stdnet_ros.utils.atomic import write_atomically

ResultWriter = Callable[[FrameResult], None]
_SIGNATURES = {"coco": b'{"info": {"description": "stdnet', "jsonl": b'{"format_version": '}


def check_output_paths(inputs: Sequence[Path], directory: Path, formats: Iterable[str]) -> None:
    """Raises `StdnetError` if two outputs collide, or one would replace anything but a result."""
    input_by_output, resolved = dict[Path, Path](), {path.resolve() for path in inputs}
    for path, output_format in product(inputs, formats):
        output = directory / f"{get_input_name(path)}{OUTPUT_SUFFIXES[output_format]}"
        if (other := input_by_output.setdefault(output, path)) != path:
            raise StdnetError(f"{other} and {path} would both be written to {output}")
        joins_input_bag = output_format == "mcap" and directory.resolve() in resolved
        if joins_input_bag or output.resolve() in resolved:
            raise StdnetError(f"writing {output} would change an input; choose another --out")
        if output.exists() and not _is_result(output, output_format):
            raise StdnetError(f"{output} is not a result (perhaps labels); choose another --out")


def _is_result(path: Path, output_format: str) -> bool:
    if output_format in ("bag", "mcap"):
        from stdnet_ros.io.rosbag.writer import is_replaceable_bag

        return is_replaceable_bag(path)
    if output_format == "mot":
        return is_result_file(path)
    with path.open("rb") as file:
        return file.read(64).startswith(_SIGNATURES.get(output_format, b""))


@contextmanager
def open_result_writer(
    info: OutputInfo, directory: Path, formats: Iterable[str]
) -> Iterator[ResultWriter]:
    """Yields `write(result)`, which writes to one file in `directory` per format."""
    with ExitStack() as stack:
        contexts = (_WRITERS[name](info.get_path(directory, name), info) for name in formats)
        writers = list(map(stack.enter_context, contexts))

        def write(result: FrameResult) -> None:
            for writer in writers:
                writer(result)

        yield write


@contextmanager
def _open_mot(path: Path, _: OutputInfo) -> Iterator[ResultWriter]:
    with write_atomically(path) as partial, partial.open("w") as file:
        yield lambda result: file.writelines(
            format_result_row(result.frame.number, overlay.id, overlay.box, overlay.score)
            for overlay in result.get_overlays()
        )
    update_result_marker(path)


@contextmanager
def _open_coco(path: Path, info: OutputInfo) -> Iterator[ResultWriter]:
    with open_coco_writer(path, "stdnet_ros results", info.classes) as write_image:

        def write(result: FrameResult) -> None:
            frame, frame_info = result.frame, result.detections.info
            name = frame.file_name or f"frame_{frame.number - 1:06}.png"
            image = {"file_name": name, "width": frame_info.width, "height": frame_info.height}
            write_image(image | {"id": frame.number, "frame": frame.number}, result.get_overlays())

        yield write


@contextmanager
def _open_jsonl(path: Path, _: OutputInfo) -> Iterator[ResultWriter]:
    with write_atomically(path) as partial, partial.open("w") as file:
        yield lambda result: print(json.dumps(_to_json(result)), file=file)


def _to_json(result: FrameResult) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "format_version": JSONL_VERSION,
        "frame": result.frame.number,
        "stamp": result.detections.stamp,
        "width": result.detections.info.width,
        "height": result.detections.info.height,
        "detections": [
            {"box": box.tolist(), "score": float(score), "class": class_name}
            for _, box, score, _, class_name in get_detection_overlays(result.detections)
        ],
    }
    camera = result.camera
    if camera and (camera.width, camera.height) == (entry["width"], entry["height"]):
        rays = camera.unproject_pixels(get_centres(result.detections.boxes).astype(float))
        for row, (x, y, z) in zip(entry["detections"], rays.tolist(), strict=True):
            row |= {"azimuth": math.atan2(-x, z), "elevation": math.atan2(-y, math.hypot(x, z))}
    if result.tracks is None:
        return entry
    tracks = [
        {
            "id": track.id,
            "box": track.box.tolist(),
            "score": track.score,
            "class": track.class_id,
            "class_scores": {name: round(score, 4) for name, score in track.class_scores.items()},
            "state": track.state.name,
            "threat": track.threat.name,
            "azimuth": track.bearing and track.bearing.azimuth,
            "elevation": track.bearing and track.bearing.elevation,
        }
        for track in result.confirmed_tracks
    ]
    return entry | {"tracks": tracks, "status": result.statuses[-1][1].level.name}


@contextmanager
def _open_video(path: Path, info: OutputInfo) -> Iterator[ResultWriter]:
    from stdnet_ros.io.video_writer import open_video_writer

    with open_video_writer(path, info.frame_rate) as write:
        yield lambda result: write(draw_overlays(result.frame.display_image, result.get_overlays()))


@contextmanager
def _open_bag(path: Path, info: OutputInfo) -> Iterator[ResultWriter]:
    """Writes the nodes' output topics at the log times of their frames."""
    from stdnet_ros.io.rosbag.typestore import MESSAGES
    from stdnet_ros.io.rosbag.writer import open_bag_writer

    previous_ns: int | None = None
    with open_bag_writer(path) as write_message:

        def write(result: FrameResult) -> None:
            nonlocal previous_ns
            frame, detections, now_ns = result.frame, result.detections, result.frame.log_time_ns
            header = MESSAGES.create_header(frame.stamp_ns, frame.frame_id)
            if previous_ns is None:
                label_info = MESSAGES.create_label_info(header, info.classes, info.min_score)
                write_message("/label_info", now_ns, label_info)
                vision_info = MESSAGES.create_vision_info(info.model_name, info.thresholds)
                write_message("/vision_info", now_ns, vision_info)
            for time, status in result.statuses:
                status_ns = now_ns + round((time - frame.time) * 1e9)
                status_header = MESSAGES.create_header(status_ns, frame.frame_id)
                message = MESSAGES.create_status(status_header, status, result.camera)
                write_message("/status", status_ns, message)
                if status.visibility is not None:
                    message = MESSAGES.create_visibility(status_header, status.visibility)
                    write_message("/visibility", status_ns, message)
            previous_stamp, previous_ns = MESSAGES.create_stamp(previous_ns or 0), frame.stamp_ns
            frame_info = MESSAGES.create_frame_info(header, detections.info, previous_stamp)
            write_message("/frame_info", now_ns, frame_info)
            visibility = MESSAGES.create_visibility(header, detections.info.visibility)
            write_message("/frame_visibility", now_ns, visibility)
            write_message("/detections", now_ns, MESSAGES.create_detections(header, detections))
            if result.tracks is not None:
                write_message("/tracks", now_ns, MESSAGES.create_tracks(header, 1, result.tracks))
                tracked = MESSAGES.create_tracked_detections(header, result.tracks)
                write_message("/tracked_detections", now_ns, tracked)
                classes = MESSAGES.create_track_classes(header, result.tracks)
                write_message("/track_classes", now_ns, classes)

        yield write


_WRITERS = {"mot": _open_mot, "coco": _open_coco, "jsonl": _open_jsonl, "video": _open_video}
_WRITERS |= {"bag": _open_bag, "mcap": _open_bag}
