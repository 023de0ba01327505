"""Loads one small data set from the layout of each labelling tool."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from stdnet_ros import StdnetError
from stdnet_ros.io.annotations.dataset import (
    infer_sequence_id,
    load_dataset,
    load_split,
    read_sample_images,
)
from stdnet_ros.io.video_writer import open_video_writer

CLASSES = ["no", "hot air balloon"]
FRAMES = {"a_001": [(0, 8, 4, 16, 8), (1, 40, 16, 8, 16)], "a_002": [], "b_001": [(1, 0, 0, 32, 4)]}
"""Rows of class, left, top, width and height, in frames of 64x32."""
NUMBERED_FRAMES = {f"frame_{index:06}": rows for index, rows in enumerate(FRAMES.values())}
BLANK = np.zeros((32, 64, 3), np.uint8)


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def write_images(directory, names=FRAMES):
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        cv2.imwrite(str(directory / f"{name}.JPG"), BLANK)


def write_video(path):
    with open_video_writer(path, 10) as write:
        for _ in FRAMES:
            write(BLANK)


def write_coco(directory, name="labels.json", image_directory="images", frames=FRAMES):
    write_images(directory / image_directory, frames)
    rows = [(name, row) for name, rows in frames.items() for row in rows]
    document = {
        "images": [{"id": n, "file_name": f"{n}.JPG", "width": 64, "height": 32} for n in frames],
        "categories": [{"id": 7 + n, "name": name} for n, name in enumerate(CLASSES)],
        "annotations": [
            {"image_id": n, "category_id": 7 + c, "bbox": box} for n, (c, *box) in rows
        ],
    }
    write_text(directory / name, "\ufeff" + json.dumps(document))


def write_yolo(directory, image_directory="images", labels="labels", separator=" ", frames=FRAMES):
    write_images(directory / image_directory, frames)
    write_text(directory / "classes.txt", "\r\n".join([*CLASSES, ""]))
    for name, rows in frames.items():
        normalized_rows = [
            (c, (x + w / 2) / 64, (y + h / 2) / 32, w / 64, h / 32) for c, x, y, w, h in rows
        ]
        if rows:
            text = "\r\n\r\n".join(separator.join(map(str, row)) for row in normalized_rows)
            write_text(directory / labels / f"{name}.txt", text)


def write_yolo_with_yaml(directory):
    write_yolo(directory, "images/train", "labels/train", separator=";")
    (directory / "classes.txt").unlink()
    write_text(
        directory / "data.yaml",
        "path: /elsewhere\ntrain: images/train\nnames: [no, hot air balloon]",
    )


def write_voc(directory, image_directory="JPEGImages", labels="Annotations"):
    write_images(directory / image_directory)
    for name, rows in FRAMES.items():
        objects = "".join(
            f"<object><name> {CLASSES[c]}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
            f"<xmax>{x + w}</xmax><ymax>{y + h}.0</ymax></bndbox></object>"
            for c, x, y, w, h in rows
        )
        size = "<size><width>64</width><height>32</height></size>"
        write_text(directory / labels / f"{name}.xml", f"<annotation>{size}{objects}</annotation>")


def write_mot(directory, video=True):
    rows = [
        f"{frame},{c},{x + 1},{y + 1},{w},{h},1,{c + 1},1"
        for frame, rows in enumerate(FRAMES.values(), 1)
        for c, x, y, w, h in rows
    ]
    labels = directory / ("clip.txt" if video else "clip/gt/gt.txt")
    write_text(labels, "\n".join(rows))
    write_text(labels.with_name("labels.txt"), "\n".join(CLASSES))
    if video:
        write_video(directory / "clip.mp4")
    else:
        write_images(directory / "clip/img1")


def write_cvat(directory, name="annotations.xml", as_tracks=False):
    elements = []
    for index, (stem, rows) in enumerate(FRAMES.items()):
        boxes = [
            f'<box label="{CLASSES[c]}" frame="{index}" xtl="{x}" ytl="{y}" '
            f'xbr="{x + w}" ybr="{y + h}"/>'
            for c, x, y, w, h in rows
        ]
        if as_tracks:
            elements += [
                f'<track id="{row[0]}" label="{CLASSES[row[0]]}">{box}</track>'
                for row, box in zip(rows, boxes, strict=True)
            ]
        else:
            elements.append(f'<image id="{index}" name="{stem}.JPG">{"".join(boxes)}</image>')
    write_text(directory / name, f"<annotations>{''.join(elements)}</annotations>")


def with_video(write_labels):
    return lambda directory: (write_labels(directory), write_video(directory / "clip.mp4"))


def with_images(write_labels, name):
    return lambda directory: (write_labels(directory), write_images(directory / name))


def write_mot_beside_frames(directory):
    write_mot(directory)
    (directory / "clip.mp4").unlink()
    write_images(directory / "clip")


LAYOUTS = {
    "cvat, images": with_images(write_cvat, "images"),
    "cvat, video": with_video(lambda path: write_cvat(path, "clip.xml", as_tracks=True)),
    "cvat, frames": with_images(lambda path: write_cvat(path, as_tracks=True), "images"),
    "coco, video": with_video(lambda path: write_coco(path, "clip.json", frames=NUMBERED_FRAMES)),
    "yolo, video": with_video(lambda path: write_yolo(path / "clip", frames=NUMBERED_FRAMES)),
    "mot, beside frames": write_mot_beside_frames,
    "coco": write_coco,
    "coco, single directory": lambda directory: write_coco(
        directory, "_annotations.coco.json", "."
    ),
    "coco, official layout": lambda f: write_coco(
        f, "annotations/instances_train2017.json", "train2017"
    ),
    "yolo": write_yolo,
    "yolo, single directory": lambda directory: write_yolo(directory, ".", ".", separator="\t"),
    "yolo, data.yaml": write_yolo_with_yaml,
    "voc": write_voc,
    "voc, single directory": lambda directory: write_voc(directory, ".", "."),
    "mot": write_mot,
    "mot, frame directory": lambda directory: write_mot(directory, video=False),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_equal_samples(layout, tmp_path):
    LAYOUTS[layout](tmp_path)
    (samples, _), val = load_dataset(tmp_path)
    assert val is None
    for sample, rows in zip(samples, FRAMES.values(), strict=True):
        assert sample.size == (64, 32)
        assert sample.ground_truth.boxes.tolist() == [
            [x, y, x + w, y + h] for _, x, y, w, h in rows
        ]
        assert sample.ground_truth.class_names == tuple(CLASSES[row[0]] for row in rows)


@pytest.mark.parametrize(
    ("layout", "file", "old", "new", "message"),
    [
        ("coco", "labels.json", "[40, 16, 8", "[40, 16, -8", r"annotations\[1\]: .* -8 px wide"),
        ("coco", "labels.json", "[40, 16", "[400, 16", r"annotations\[1\]: .* outside the 64x32"),
        ("coco", "labels.json", "[40, 16", "[NaN, 16", r"annotations\[1\]: .* finite"),
        ("coco", "labels.json", '"category_id": 8', '"category_id": 3', r"\[1\]: category_id 3"),
        ("coco", "labels.json", '"width": 64', '"width": 640', r"images\[0\]: labelled as 640x32"),
        ("coco", "labels.json", "a_002.JPG", "gone.JPG", r"images\[1\]: gone.JPG is not"),
        ("coco", "labels.json", "}]}", "", "not JSON: .* line 1"),
        ("yolo", "labels/a_001.txt", "1 0.6875", "2 0.6875", "row 3: class 2 is not among"),
        ("yolo", "labels/a_001.txt", "0.6875", "44", "row 3: .* from 0 to 1"),
        ("yolo", "labels/a_001.txt", " 0.6875", "", "row 3: expected class x y"),
        ("voc", "Annotations/a_001.xml", "<xmax>48<", "<xmax>8<", "object 2: .* -32 px wide"),
        (
            "voc",
            "Annotations/a_001.xml",
            "<ymin>17<",
            "<ymin><",
            "object 2: bndbox/ymin is missing",
        ),
        ("voc", "Annotations/a_001.xml", "</annotation>", "", "not XML: .* line 1"),
        ("mot", "clip.txt", "3,1,", "4,1,", "row 3: frame 4, but .* has 3"),
        ("mot", "clip.txt", "1,1,41", "1,1,410", "row 2: .* outside"),
        ("mot", "clip.txt", "1,0,", "frame,id,x1,y1,x2,y2\n1,0,", "row 1: the columns must be"),
    ],
)
def test_invalid_label_error_names_file_and_row(tmp_path, layout, file, old, new, message):
    LAYOUTS[layout](tmp_path)
    text = (tmp_path / file).read_bytes().decode()
    assert old in text
    write_text(tmp_path / file, text.replace(old, new))
    with pytest.raises(StdnetError, match=f"{file}.*{message}"):
        load_dataset(tmp_path)


def test_label_file_without_image_is_an_error(tmp_path):
    write_yolo(tmp_path)
    (tmp_path / "images/b_001.JPG").unlink()
    with pytest.raises(StdnetError, match=r"b_001\.txt: there is no image"):
        load_dataset(tmp_path)


def test_image_size_follows_exif_orientation(tmp_path):
    write_coco(tmp_path)
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (32, 64)).save(tmp_path / "images/a_001.JPG", exif=exif)
    assert load_dataset(tmp_path)[0].samples[0].size == (64, 32)


@pytest.mark.parametrize(
    ("layout", "file", "old", "new"),
    [
        ("coco", "labels.json", '"bbox": [40', '"iscrowd": 1, "bbox": [40'),
        ("coco", "labels.json", "hot air balloon", "Ignored regions"),
        ("voc", "Annotations/a_001.xml", "<name> hot", "<difficult>1</difficult><name>hot"),
        ("mot", "clip.txt", "8,16,1,2", "8,16,0,2"),
    ],
)
def test_ignored_regions_are_loaded(tmp_path, layout, file, old, new):
    LAYOUTS[layout](tmp_path)
    write_text(tmp_path / file, (tmp_path / file).read_text().replace(old, new))
    ground_truth = load_dataset(tmp_path)[0].samples[0].ground_truth
    assert (ground_truth.class_names, ground_truth.ignored_boxes.tolist()) == (
        ("no",),
        [[40, 16, 48, 32]],
    )


def test_sequence_id_is_inferred_from_file_name(tmp_path):
    for names in [
        ("IMG_9", "IMG_10"),
        ("1700000001.25", "1700000002.5"),
        ("f-001_jpg.rf.a7", "f-002_jpg.rf.c"),
    ]:
        assert len({infer_sequence_id(tmp_path / f"{name}.jpg") for name in names}) == 1


def test_label_file_of_a_video_loads_the_video(tmp_path):
    LAYOUTS["cvat, video"](tmp_path)
    samples = load_split(tmp_path / "clip.xml").samples
    assert [(sample.path.name, sample.frame_number) for sample in samples] == [
        ("clip.mp4", number) for number in (1, 2, 3)
    ]
    assert samples[0].ground_truth.track_ids == (0, 1)


def test_unlabelled_media_is_loaded_only_on_request(tmp_path):
    write_video(tmp_path / "clip.mp4")
    write_images(tmp_path)
    for name, count in ("clip.mp4", 3), ("a_001.JPG", 1):
        with pytest.raises(StdnetError, match="labels"):
            load_split(tmp_path / name)
        samples = load_split(tmp_path / name, allow_unlabelled=True).samples
        assert [len(sample.ground_truth.boxes) for sample in samples] == [0] * count


def test_video_that_ends_before_a_sample_is_an_error(tmp_path):
    write_mot(tmp_path)
    samples = load_split(tmp_path).samples
    assert [sample for sample, _ in read_sample_images(samples[1:])] == samples[1:]
    with open_video_writer(tmp_path / "clip.mp4", 10) as write:
        write(BLANK)
    with pytest.raises(StdnetError, match="ends before frame 2"):
        list(read_sample_images(samples))


def test_loading_stills_imports_no_video_or_bag_library(tmp_path):
    write_coco(tmp_path)
    script = (
        "import pathlib, sys, stdnet_ros.io.inputs, stdnet_ros.io.results.readers\n"
        "from stdnet_ros.io.annotations.dataset import load_split, read_sample_images\n"
        "list(read_sample_images(load_split(pathlib.Path(sys.argv[1])).samples))\n"
        "print(sorted({'av', 'mcap', 'rosbags'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "[]\n"
