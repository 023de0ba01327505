"""Reads groundtruth.json of the Airborne Object Tracking data set, one flight at a time."""

import json
import math
from functools import lru_cache
from pathlib import Path

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations.types import Annotation, AnnotationSet, FrameAnnotations, LabelSchema
from stdnet_ros.io.parsing import load_json, locate_errors, parse_floats

SIGNATURE = rb'(?s)"samples"\s*:.*"entities"\s*:'


def read_aot(path: Path, schema: LabelSchema) -> AnnotationSet:
    """Reads the flight whose id is part of `schema.input_name`."""
    flights = _index_flights(path.resolve(), path.stat().st_mtime_ns)
    if not (flight_id := next((key for key in flights if key in schema.input_name), None)):
        raise StdnetError(f"{path}: no flight id is part of the name {schema.input_name}")
    frames, track_ids = dict[str, FrameAnnotations](), dict[str, int]()
    for index, entity in enumerate(json.loads(flights[flight_id])):
        with locate_errors(location := f"{path}, flight {flight_id}, entities[{index}]"):
            name = str(entity["img_name"])
            frame = frames.setdefault(name, FrameAnnotations(location, image_name=name))
            if "id" not in entity:  # a frame without objects
                continue
            x, y, width, height = parse_floats(entity["bb"], 4)
            label = Annotation(
                location,
                (x, y, x + width, y + height),
                entity["id"].rstrip("0123456789").lower(),  # such as Airplane1
                track_id=track_ids.setdefault(entity["id"], len(track_ids)),
                range_m=float(entity["blob"].get("range_distance_m") or math.nan),
            )
        frame.annotations.append(label)
    return AnnotationSet(list(frames.values()), has_ranges=True)


@lru_cache(1)
def _index_flights(path: Path, _modification_time_ns: int) -> dict[str, str]:
    """Returns each flight's entities as JSON, which is several times smaller than objects."""
    document = load_json(path)
    with locate_errors(path):
        samples = document["samples"]
        entities = (
            s["entities"] for s in (samples.values() if isinstance(samples, dict) else samples)
        )
        return {str(rows[0]["flight_id"]): json.dumps(rows) for rows in entities if rows}
