"""Reads and writes COCO JSON."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations import shapes
from stdnet_ros.io.annotations.types import Annotation, AnnotationSet, FrameAnnotations, LabelSchema
from stdnet_ros.io.parsing import load_json, locate_errors, parse_floats
from stdnet_ros.io.visualization import BoxOverlay
from stdnet_ros.utils.atomic import write_atomically

_SEQUENCE_KEYS = "flight", "video_id", "sequence"


def read_coco(path: Path, _schema: LabelSchema) -> AnnotationSet:
    return parse_coco(path, load_json(path))


def parse_coco(path: Path, document: Any) -> AnnotationSet:
    if not isinstance(document, dict):
        raise StdnetError(f"{path}: COCO labels must be a JSON object with images and annotations")
    with locate_errors(path):
        tables = {key: list(document[key]) for key in ("images", "annotations", "categories")}
    names, frames = dict[str, str](), dict[str, FrameAnnotations]()
    for index, entry in enumerate(tables["categories"]):
        with locate_errors(f"{path}, categories[{index}]"):
            _add_unique(names, entry["id"], str(entry["name"]).strip())
    for index, entry in enumerate(tables["images"]):
        with locate_errors(location := f"{path}, images[{index}]"):
            size = int(entry.get("width") or 0), int(entry.get("height") or 0)
            sequence_id = next((str(entry[key]) for key in _SEQUENCE_KEYS if key in entry), "")
            name, number = str(entry["file_name"]).replace("\\", "/"), int(entry.get("frame", 0))
            frame = FrameAnnotations(
                location, [], name, number, size if all(size) else None, sequence_id=sequence_id
            )
            _add_unique(frames, entry["id"], frame)
    for index, entry in enumerate(tables["annotations"]):
        with locate_errors(location := f"{path}, annotations[{index}]"):
            attributes = entry.get("attributes")
            attributes = (attributes if isinstance(attributes, dict) else {}) | entry
            degrees = parse_floats([attributes.get("rotation") or 0], 1)[0]
            box = shapes.enclose_rotated(_parse_box(entry), degrees)
            name, frame = _look_up(names, entry, "category_id"), _look_up(frames, entry, "image_id")
            ignored = shapes.has_ignore_attribute(attributes)
            track = int(attributes.get("track_id", -1))
            score = parse_floats([entry["score"]], 1)[0] if "score" in entry else None
        frame.annotations.append(Annotation(location, box, name, ignored, track, score))
    return AnnotationSet(list(frames.values()), list(names.values()))


def _parse_box(entry: dict[str, Any]) -> Sequence[float]:
    """Returns the corners of `bbox`, or without one the box around the polygons."""
    values, outline = entry.get("bbox") or [], entry.get("segmentation")
    if len(values) == 5:
        raise ValueError("a bbox of 5 values is a rotated box; export axis-aligned boxes")
    if not any(values) and outline and isinstance(outline, list):
        polygons = outline if isinstance(outline[0], list) else [outline]
        if coordinates := [value for polygon in polygons for value in polygon]:
            return shapes.enclose_points(parse_floats(coordinates, len(coordinates)))
    if not any(values) and (isinstance(outline, dict) or entry.get("keypoints")):
        shape = "an RLE mask" if outline else "a set of keypoints"
        raise ValueError(f"{shape} needs a bbox")
    x, y, width, height = parse_floats(entry["bbox"], 4)
    return x, y, x + width, y + height


def _add_unique(table: dict[str, Any], key: Any, value: Any) -> None:
    if str(key) in table:
        raise ValueError(f"the id {key!r} is used twice")
    table[str(key)] = value


def _look_up(table: dict[str, Any], entry: dict[str, Any], key: str) -> Any:
    if str(entry[key]) not in table:
        raise ValueError(f"{key} {entry[key]!r} is not listed")
    return table[str(entry[key])]


@contextmanager
def open_coco_writer(
    path: Path, description: str, classes: Sequence[str]
) -> Iterator[Callable[[dict[str, Any], Iterable[BoxOverlay]], None]]:
    """Yields `write_image(image_entry, boxes)`, which streams model-labelled boxes to `path`."""
    category_ids = {name: number for number, name in enumerate(classes, 1)}
    images, annotation_ids = [], count(1)
    with write_atomically(path) as partial, partial.open("w") as file:

        def write_image(image: dict[str, Any], overlays: Iterable[BoxOverlay]) -> None:
            images.append(image)
            for overlay in overlays:
                x1, y1, x2, y2 = overlay.box.tolist()
                entry = {
                    "id": next(annotation_ids),
                    "image_id": image["id"],
                    "category_id": category_ids[overlay.class_name],
                    "bbox": [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)],
                    "area": round((x2 - x1) * (y2 - y1), 3),
                    "iscrowd": 0,
                    "segmentation": [],
                    "score": float(overlay.score),
                    "attributes": {"model_labelled": True},
                } | ({"track_id": overlay.id} if overlay.id >= 0 else {})
                file.write(("," if entry["id"] > 1 else "") + "\n" + json.dumps(entry))

        file.write(f'{{"info": {json.dumps({"description": description})}, "annotations": [')
        yield write_image
        categories = json.dumps([{"id": n, "name": name} for name, n in category_ids.items()])
        file.write(f'],\n"categories": {categories},\n"images": {json.dumps(images)}}}\n')
