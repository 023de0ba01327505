"""Label shapes, extra columns, sparse labels and directory layouts, as tools export them."""

import json
import shutil

import cv2
import numpy as np
import pytest

from stdnet_ros import StdnetError
from stdnet_ros.io.annotations.dataset import load_dataset
from stdnet_ros.io.annotations.discovery import find_labels
from stdnet_ros.io.annotations.formats import read_annotations
from stdnet_ros.io.annotations.matching import FileLabels
from stdnet_ros.io.sources import open_media
from stdnet_ros.io.video_writer import open_video_writer

SIZE = 100, 50
BOX = [20, 10, 40, 20]
YOLO_BOX = "0.3 0.3 0.2 0.2"
BLANK = np.zeros((50, 100, 3), np.uint8)


def write_files(directory, files):
    """Writes text, or a blank image for None."""
    for name, text in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(cv2.imencode(".png", BLANK)[1] if text is None else text.encode())


@pytest.fixture
def clip(tmp_path):
    with open_video_writer(tmp_path / "clip.mp4", 10) as write:
        for _ in range(12):
            write(BLANK)
    return tmp_path / "clip.mp4"


def count_labels(input_path, labels_path=None):
    """Returns the number of objects in each labelled frame, and the warnings."""
    source = open_media(input_path)
    labels = FileLabels(find_labels(source, labels_path), source)
    ground_truths = {frame.number: labels(frame, SIZE) for frame in source}
    return {
        number: len(truth.boxes) for number, truth in ground_truths.items() if truth
    }, labels.warnings


def format_cvat(shape):
    return f'<annotations><track id="1" label="glider">{shape}</track></annotations>'


def format_coco(*entries):
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "glider"}],
        "annotations": [{"image_id": 1, "category_id": 1} | entry for entry in entries],
    }
    return json.dumps(document)


def format_voc(shape):
    return f"<annotation><object><name>glider</name>{shape}</object></annotation>"


def format_tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def read_first_label(directory, name, text):
    write_files(directory, {name: text})
    path = directory / name.split("/")[0]
    return read_annotations(path).frames[0].annotations[0]


CUBOID = " ".join(
    f'x{corner}{face}="{x + shift}" y{corner}{face}="{y + shift}"'
    for face, shift in [(1, 0), (2, 4)]
    for corner, x, y in [("tl", 20, 10), ("bl", 20, 16), ("tr", 36, 10), ("br", 36, 16)]
)
SKELETON = '<points points="20,10"/><points points="40,20"/><points outside="1" points="0,0"/>'
CVAT_SHAPES = [
    '<box frame="0" xtl="25" ytl="5" xbr="35" ybr="25" rotation="270"/>',
    '<ellipse frame="0" cx="30" cy="15" rx="5" ry="10" rotation="90"/>',
    '<polygon frame="0" points="20,15;30,10;40,15;30,20"/>',
    '<polyline frame="0" points="20,20;40,10"/>',
    '<mask frame="0" rle="0, 200" left="20" top="10" width="20" height="10"/>',
    f'<cuboid frame="0" {CUBOID}/>',
    f'<skeleton frame="0">{SKELETON}</skeleton>',
]
VOC_BOX = format_tags(bndbox=format_tags(xmin=26, ymin=6, xmax=35, ymax=25))
VOC_ROTATION = format_tags(attributes=format_tags(attribute=format_tags(name="rotation", value=90)))
VOC_ROTATED_BOX = format_tags(robndbox=format_tags(cx=30, cy=15, w=10, h=20, angle=np.pi / 2))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("a.xml", format_cvat(shape)) for shape in CVAT_SHAPES),
        ("a.json", format_coco({"bbox": [25, 5, 10, 20], "attributes": {"rotation": 90}})),
        ("a.json", format_coco({"segmentation": [[20, 10, 25, 12, 22, 14], [38, 18, 40, 20]]})),
        ("voc/a.xml", format_voc(VOC_BOX + VOC_ROTATION)),
        ("voc/a.xml", format_voc(VOC_ROTATED_BOX)),
    ],
)
def test_shape_gives_its_enclosing_box(tmp_path, name, text):
    assert list(read_first_label(tmp_path, name, text).box) == pytest.approx(BOX)


def test_oblique_box_and_ellipse_differ(tmp_path):
    box = '<box frame="0" xtl="-4" ytl="-3" xbr="4" ybr="3" rotation="45"/>'
    ellipse = '<ellipse frame="0" cx="0" cy="0" rx="4" ry="3" rotation="45"/>'
    for shape, radius in [(box, 7 / 2**0.5), (ellipse, 5 / 2**0.5)]:
        label = read_first_label(tmp_path, "a.xml", format_cvat(shape))
        assert label.box == pytest.approx([-radius, -radius, radius, radius])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xml", format_cvat('<points frame="0" points="3,4"/>'), "<points>"),
        ("a.xml", format_cvat('<spline frame="0"/>'), "<spline>"),
        ("a.json", format_coco({"bbox": [30, 15, 10, 20, 90]}), "rotated box"),
        ("a.json", format_coco({"segmentation": {"counts": [1]}}), "RLE mask"),
        ("a.json", format_coco({"keypoints": [3, 4, 2]}), "keypoints"),
        ("voc/a.xml", format_voc("<polygon/>"), "<polygon>"),
        ("yolo/a.txt", f"0 {YOLO_BOX} 47.5", "rotated box"),
        ("yolo/a.txt", "0 0.7 0.7 0.1 0.1 0.68 0.7 0.72 0.7", "kpt_shape"),
    ],
)
def test_unreadable_shape_is_named_in_error(tmp_path, name, text, cause):
    with pytest.raises(StdnetError, match=cause):
        read_first_label(tmp_path, name, text)


def test_ignore_attribute_is_read(tmp_path):
    box = '<box frame="0" xtl="1" ytl="1" xbr="4" ybr="3"><attribute name="Ignore">{}</attribute>'
    for text, expected in [("true", True), ("false", False)]:
        label = read_first_label(tmp_path, "a.xml", format_cvat(box.format(text) + "</box>"))
        assert label.ignored == expected
    entry = {"bbox": [1, 1, 3, 2], "attributes": {"difficult": True}}
    assert read_first_label(tmp_path, "a.json", format_coco(entry)).ignored


@pytest.mark.parametrize(
    ("setting", "row", "score", "track_id"),
    [
        ("", f"{YOLO_BOX} 0.87", 0.87, -1),
        ("", f"{YOLO_BOX} 12", None, 12),
        ("", f"{YOLO_BOX} 0.87 1", 0.87, 1),
        ("", "0.2 0.2 0.4 0.2 0.4 0.4 0.2 0.4", None, -1),
        ("", "0.2 0.2 0.4 0.2 0.3 0.4 0.6", 0.6, -1),
        ("", "0.2 0.2 0.4 0.2 0.4 0.4 0.2 0.4 0.6 7", 0.6, 7),
        ("", f"{YOLO_BOX} 0.25 0.3 2 0 0 0", None, -1),
        ("", YOLO_BOX.replace(".", ","), None, -1),
        ("kpt_shape: [1, 2]", f"{YOLO_BOX} 0.9 0.9", None, -1),
        ("kpt_shape: [2, 3]", f"{YOLO_BOX} 0.3 0.3 0.5 0.3 0.3 0.9 0.7 4", 0.7, 4),
    ],
)
def test_yolo_extra_columns(tmp_path, setting, row, score, track_id):
    write_files(tmp_path, {"yolo/aircraft.yaml": f"names: [glider]\n{setting}"})
    label = read_first_label(tmp_path, "yolo/labels/train/a.txt", f"0 {row}\n")
    assert list(label.box) == pytest.approx([0.2, 0.2, 0.4, 0.4])
    assert (label.class_name, label.score, label.track_id) == ("glider", score, track_id)


@pytest.mark.parametrize(
    "text",
    [
        "1,1,21,11,20,10,1,small bird,1",
        "1;1;21,0;11;20;10;1; small bird ",
        "1\t1\t21\t11\t20\t10\t1\tsmall bird",
        '1 1 21 11 20 10 1 "small bird" 1',
        "1 1 21 11 20 10 1 small bird 1",
        "1,1,21,11,20,10,small bird",
        "Flight 7\n\nClass name,Frame,Track ID,X,Y,W,H\nsmall bird,1,1,21,11,20,10",
    ],
)
def test_class_name_keeps_its_spaces(tmp_path, text):
    label = read_first_label(tmp_path, "a.csv", text)
    assert (label.class_name, list(label.box), label.ignored) == ("small bird", BOX, False)


@pytest.mark.parametrize(
    "text",
    [
        "1;1;1\u00a0200,5;11;20;10",
        "1;1;1.200,5;11;20;10",
        '1,1,"1,200.5",11,20,10',
        '1,1,"1200,5",11,20,10,1,a;b',
        "Morning flight\n\n1\t1\t1200,500\t11 20\t10",
    ],
)
def test_spreadsheet_numbers(tmp_path, text):
    assert list(read_first_label(tmp_path, "a.csv", text).box) == [1199.5, 10, 1219.5, 20]


def test_ambiguous_number_is_named_in_error(tmp_path):
    with pytest.raises(StdnetError, match="row 1: '1,200' is ambiguous"):
        read_first_label(tmp_path, "a.csv", '1,1,"1,200",11,20,10')


def test_encodings_of_a_name_are_one_class(tmp_path, clip):
    rows = "1,1,5,5,4,4,1,a\u00e9ronef lent\n1,2,9,9,4,4,1,ae\u0301ronef\u00a0lent"
    write_files(tmp_path, {"clip.csv": rows})
    names = load_dataset(tmp_path)[0].samples[0].ground_truth.class_names
    assert names == ("a\u00e9ronef lent",) * 2


def format_sparse_cvat(scope, **meta):
    box = '<box frame="5" xtl="20" ytl="10" xbr="40" ybr="20"/>'
    header = format_tags(meta=format_tags(**{scope: format_tags(**meta)}))
    return format_cvat(box).replace("<track", header + "<track")


SPARSE_LIST = "".join(f"data/images/Train/frame_{index:06}.png\n" for index in (2, 5, 8))
SPARSE_EXPORTS = {
    "cvat, step": (
        {
            "annotations.xml": format_sparse_cvat(
                "task", size=3, start_frame=2, frame_filter="step=3"
            )
        },
        {3: 0, 6: 1, 9: 0},
    ),
    "cvat, job": (
        {"annotations.xml": format_sparse_cvat("job", size=3, start_frame=4)},
        {5: 0, 6: 1, 7: 0},
    ),
    "yolo, list": (
        {"Train.txt": SPARSE_LIST, "labels/Train/frame_000005.txt": f"0 {YOLO_BOX}"},
        {3: 0, 6: 1, 9: 0},
    ),
    "yolo, step": (
        {f"obj_val_data/frame_{index:06}.txt": f"0 {YOLO_BOX}" for index in (0, 3, 6, 9)},
        {1: 1, 4: 1, 7: 1, 10: 1},
    ),
    "mot, step": (
        {"gt/gt.txt": "".join(f"{number},1,21,11,20,10\n" for number in (3, 5, 7, 9))},
        {1: 0, 3: 1, 5: 1, 7: 1, 9: 1, 11: 0},
    ),
}


@pytest.mark.parametrize("export", SPARSE_EXPORTS)
def test_only_labelled_frames_are_used(tmp_path, clip, export):
    files, expected = SPARSE_EXPORTS[export]
    write_files(tmp_path, files)
    counts, warnings = count_labels(clip, tmp_path)
    assert counts == expected
    assert len(warnings) == (export != "yolo, list")
    samples = load_dataset(tmp_path)[0].samples
    assert {sample.frame_number: len(sample.ground_truth.boxes) for sample in samples} == expected


def test_labels_of_another_input_are_not_used(tmp_path, clip):
    write_files(tmp_path, {"labels/other/frame_000000.txt": f"0 {YOLO_BOX}"})
    with pytest.raises(StdnetError, match="no labels for the input"):
        count_labels(clip, tmp_path / "labels")


NAMES = "000001", "000002", "000003"
MOT_SEQUENCE = {f"img1/{name}.png": None for name in NAMES} | {"gt/gt.txt": "2,1,21,11,20,10"}
IMAGES = {f"images/train/{name}.png": None for name in NAMES}
ULTRALYTICS = IMAGES | {"labels/train/000002.txt": f"0 {YOLO_BOX}"}
COCO = json.loads(format_coco({"bbox": [20, 10, 20, 10]})) | {
    "images": [{"id": index, "file_name": f"{name}.png"} for index, name in enumerate(NAMES)]
}


def list_images(pattern):
    return "".join(pattern.format(name) + "\r\n" for name in NAMES)


LAYOUTS = {
    "mot": MOT_SEQUENCE,
    "mot, seqinfo": {name.replace("img1", "frames"): text for name, text in MOT_SEQUENCE.items()}
    | {"seqinfo.ini": "[Sequence]\nimDir=frames\nseqLength=3"},
    "ultralytics, directory": ULTRALYTICS | {"data.yaml": "train: /gone/images/train\nnames: [a]"},
    "ultralytics, inline list": ULTRALYTICS
    | {"set.yml": "names: [a]\ntrain:\n" + list_images("- images/train/{}.png")},
    "ultralytics, from cvat": ULTRALYTICS
    | {"data.yaml": "default: default.txt\nnames: {0: a}\npath: ."}
    | {"default.txt": list_images("data/images/train/{}.png")},
    "ultralytics, from windows": ULTRALYTICS
    | {"data.yaml": "Train: train.txt\nval:\nnames: [a]"}
    | {"train.txt": list_images("D:\\sets\\images\\train\\{}.png")},
    "darknet": {f"obj_train_data/{name}.png": None for name in NAMES}
    | {"obj_train_data/000002.txt": f"0 {YOLO_BOX}", "obj_train_data/000003.txt": ""}
    | {"train.txt": list_images("data/obj_train_data/{}.png"), "obj.names": "a"},
    "coco": IMAGES | {"annotations/instances_train.json": json.dumps(COCO)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_loads_for_training_and_evaluation(tmp_path, layout):
    write_files(tmp_path, LAYOUTS[layout])
    (samples, _), val = load_dataset(tmp_path)
    assert ([len(sample.ground_truth.boxes) for sample in samples], val) == ([0, 1, 0], None)
    assert samples[1].ground_truth.boxes[0] == pytest.approx(BOX)
    frames = samples[0].path.parent
    for arguments in [(tmp_path,), (frames,), (frames, tmp_path), (tmp_path, tmp_path)]:
        assert count_labels(*arguments) == ({1: 0, 2: 1, 3: 0}, [])


def test_seqinfo_gives_the_default_frame_rate(tmp_path):
    write_files(tmp_path, MOT_SEQUENCE | {"seqinfo.ini": "[Sequence]\nframeRate=12.5"})
    rates = [open_media(tmp_path).frame_rate, open_media(tmp_path / "img1").frame_rate]
    assert [*rates, open_media(tmp_path, 5).frame_rate] == [12.5, 12.5, 5]


def test_split_is_scored_against_its_own_labels(tmp_path):
    val_files = {"images/val/000001.png": None, "images/val/000002.png": None}
    write_files(tmp_path, ULTRALYTICS | val_files | {"labels/val/000001.txt": f"0 {YOLO_BOX}"})
    assert count_labels(tmp_path / "images/val", tmp_path)[0] == {1: 1, 2: 0}
    with pytest.raises(StdnetError, match=r"train and .*val match"):
        open_media(tmp_path)


def test_few_invalid_boxes_are_skipped_and_counted(tmp_path, caplog):
    invalid_boxes = [5, 5, 0, 3], [5, 5, -2, 3], [200, 5, 4, 3]
    entries = [{"bbox": box} for box in (*invalid_boxes, *[[5, 5, 4, 3]] * 197)]
    write_files(tmp_path, {"a.png": None, "a.json": format_coco(*entries)})
    assert len(load_dataset(tmp_path)[0].samples[0].ground_truth.boxes) == 197
    counts, (warning,) = count_labels(tmp_path / "a.png")
    assert counts == {1: 197}
    assert "3 of 200 boxes were skipped" in warning
    assert warning in caplog.text


def test_labels_without_any_area_are_an_error(tmp_path):
    write_files(tmp_path, {"a.png": None, "a.json": format_coco(*[{"bbox": [5, 5, 0, 0]}] * 3)})
    with pytest.raises(StdnetError, match="boxes are empty"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("text", ["", "\ufeff\r\n"])
@pytest.mark.parametrize("suffix", [".txt", ".TXT", ".csv", ".json", ".xml"])
def test_empty_label_file_means_no_objects(tmp_path, clip, suffix, text):
    write_files(tmp_path, {f"clip{suffix}": text})
    assert count_labels(clip) == (dict.fromkeys(range(1, 13), 0), [])
    assert len(load_dataset(tmp_path)[0].samples) == 12


def test_empty_labels_are_kept_and_empty_results_are_replaced(run_cli, tmp_path, clip):
    for _ in range(2):
        assert run_cli("track", clip, "--out", ".").returncode == 0
    assert (tmp_path / "clip.txt").read_text() == ""
    assert find_labels(open_media(clip)) is None
    (tmp_path / "labels").mkdir()
    shutil.copy(tmp_path / "clip.txt", tmp_path / "labels")
    (tmp_path / "clip.txt").write_text("")
    assert find_labels(open_media(clip)) == tmp_path / "clip.txt"
    for directory in ".", "labels":
        assert "perhaps labels" in run_cli("track", clip, "--out", directory).stderr


def test_a_data_sets_own_class_list_outranks_a_data_yaml_above_it(tmp_path):
    (tmp_path / "data.yaml").write_text("names: [car, person]")
    (directory := tmp_path / "flights").mkdir()
    (directory / "classes.txt").write_text("drone\nbird")
    (directory / "frame.txt").write_text("1 0.5 0.5 0.2 0.2")
    cv2.imwrite(str(directory / "frame.png"), np.zeros((40, 40), np.uint8))
    assert load_dataset(directory)[0].samples[0].ground_truth.class_names == ("bird",)
