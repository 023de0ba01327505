"""Recipes, sources, splits, crops, compositing and hard-negative mining."""

import json
import shutil

import cv2
import numpy as np
import pytest
from training_helpers import (
    FEW_ASSETS,
    MAIN_PROCESS_LOCK,
    create_batch,
    create_trainer,
    is_lock_held,
    make_config,
    write_squares,
)

from stdnet_ros import StdnetError
from stdnet_ros.core.boxes import get_sizes
from stdnet_ros.io.annotations.mot import read_boxes
from stdnet_ros.training.config import SourceConfig, load_config
from stdnet_ros.training.data.dataset import load_training_data
from stdnet_ros.training.data.hard_negatives import HardNegativePool
from stdnet_ros.training.data.parallel import map_parallel
from stdnet_ros.training.data.types import BOX, CLASS, INDEX, QUALITY, UNKNOWN_CLASS, LabelQuality


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares"))


def write_coco(path, boxes_by_image):
    """`boxes_by_image` maps a name to rows of class index, left, top, width and height."""
    images, annotations = [], []
    for image_id, (name, rows) in enumerate(boxes_by_image.items()):
        cv2.imwrite(str(path.parent / f"{name}.png"), np.zeros((32, 64), np.uint8))
        images.append({"id": image_id, "file_name": f"{name}.png", "width": 64, "height": 32})
        annotations += [{"image_id": image_id, "category_id": c, "bbox": box} for c, *box in rows]
    categories = [{"id": 0, "name": "kite"}, {"id": 1, "name": "balloon"}]
    document = {"images": images, "annotations": annotations, "categories": categories}
    path.write_text(json.dumps(document))


def test_settings_are_layered_from_family_footage_recipe_and_flags(tmp_path):
    path = tmp_path / "recipe.yaml"
    path.write_text("{learning_rate: 4e-3, steps: 9, polish_steps: 3, footage: [{files: a.mp4}]}")
    config = load_config(str(path), {"steps": 5})
    assert (config.crop, config.composite_share, config.learning_rate) == (128, 1, 0.004)
    assert (config.steps, config.polish_steps, config.minutes) == (5, 3, 0)
    assert config.footage == (SourceConfig("a.mp4", labels="loose"),)
    assert load_config(None, {}) == load_config("stdnet-lite", {})
    assert load_config(None, {"start": "stdnet-lite"}).footage is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1]", "must be a YAML mapping"),
        ("stepz: 3", "stepz is not a training setting"),
        ("steps: 0", "steps must be"),
        ("footage: [{files: a, labels: good}]", "labels must be one of"),
        ("footage: [{file: a}]", "file"),
    ],
)
def test_recipe_errors_name_the_file(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(StdnetError, match=f"bad.yaml: .*{message}"):
        load_config(str(tmp_path / "bad.yaml"), {})


def test_nothing_is_downloaded_by_default():
    with pytest.raises(StdnetError, match="--from imagenet, which downloads"):
        load_config(None, {"model": "stdnet-c2"})


def test_classes_can_be_ignored_or_merged(tmp_path):
    write_coco(tmp_path / "labels.json", {"a": [(0, 8, 4, 16, 8), (1, 40, 16, 8, 16)]})
    data = load_training_data(make_config(ignore="kite"), tmp_path)
    assert data.classes == ("balloon",)
    assert data.train[0].ground_truth.ignored_boxes.tolist() == [[8, 4, 24, 12]]
    data = load_training_data(make_config(single_class="flying"), tmp_path)
    assert data.train[0].ground_truth.class_names == data.classes * 2 == ("flying", "flying")


@pytest.mark.parametrize("seed", range(4))
def test_a_sequence_is_never_split(squares, seed):
    data = load_training_data(make_config(seed=seed, val_share=0.2), squares)
    train, val = ({sample.path.name[:4] for sample in split} for split in (data.train, data.val))
    assert (len(train), len(val), len(train | val)) == (8, 2, 10)


def test_the_datasets_own_split_is_kept_and_must_be_disjoint(tmp_path):
    for split, name in [("train", "a_001"), ("val", "b_001")]:
        write_coco(tmp_path / f"{split}.json", {name: [(0, 8, 4, 16, 8)]})
    data = load_training_data(make_config(val_share=0.2), tmp_path)
    assert [sample.path.stem for sample in data.train + data.val] == ["a_001", "b_001"]
    with pytest.raises(StdnetError, match="both the training and the validation"):
        load_training_data(make_config(), tmp_path, tmp_path / "train.json")


def test_the_extra_small_subset_selects_by_box_area(tmp_path):
    boxes = {
        "a": [(0, 0, 0, 16, 16), (0, 20, 0, 16, 17), (1, 0, 0, 64, 32)],
        "b": [(0, 0, 0, 20, 20)],
    }
    write_coco(tmp_path / "labels.json", boxes)
    (sample,) = load_training_data(make_config(extra_small=True), tmp_path).train
    assert sample.ground_truth.boxes.tolist() == [[0, 0, 16, 16]]
    assert sample.ground_truth.ignored_boxes.tolist() == [[20, 0, 36, 17]]


def test_each_source_has_its_own_weight_quality_and_class(video, tmp_path):
    write_coco(tmp_path / "stills.json", {"a": [(0, 8, 4, 16, 8)]})
    for name, labels in [("empty", ""), ("full", video.with_suffix(".txt").read_text())]:
        shutil.copy(video, tmp_path / f"{name}.mp4")
        (tmp_path / f"{name}.txt").write_text(labels)
    footage = (
        SourceConfig("full.mp4", 1, "approximate", class_name="drone"),
        SourceConfig("empty.mp4", 3, "tight", sky=False),
        SourceConfig("stills.json", 2, "tight"),
        SourceConfig("*.png", 4),
    )
    trainer = create_trainer(
        make_config(footage=footage, batch_size=400, crop=64), tmp_path, tmp_path
    )
    clips, batch = trainer.cropper.clips, create_batch(trainer)
    assert [{*map(tuple, clip.objects[:, [QUALITY, CLASS]])} for clip in clips] == [
        {(LabelQuality.APPROXIMATE, 2)},
        set(),
        {(LabelQuality.TIGHT, 0)},
        set(),
    ]
    assert [clip.has_sky for clip in clips] == [True, False, False, False]
    counts = np.bincount([location.clip_index for location in batch.locations])
    assert counts / 400 == pytest.approx([0.1, 0.3, 0.2, 0.4], abs=0.06)


@pytest.mark.skipif(cv2.getNumberOfCPUs() < 2, reason="one core uses no worker processes")
def test_workers_do_not_inherit_locks_of_the_main_process():
    """A plain fork would copy held locks, such as those of FFmpeg's threads, and deadlock."""
    with MAIN_PROCESS_LOCK:
        assert map_parallel(is_lock_held, range(8), "jobs") == [False] * 8


def test_sizes_of_loose_labels_are_traced_from_the_pixels(video, tmp_path):
    shutil.copy(video, tmp_path / "loose.mp4")
    rows = np.loadtxt(video.with_suffix(".txt"), delimiter=",")
    rows[:, 2:6] += [-8, -8, 16, 16]
    np.savetxt(tmp_path / "loose.txt", rows, delimiter=",")
    config = make_config(footage=(SourceConfig("*.mp4"),))
    objects = create_trainer(config, tmp_path, tmp_path).cropper.clips[0].objects
    is_traced = (objects[:, INDEX] == 0) & (objects[:, QUALITY] == LabelQuality.APPROXIMATE)
    expected = get_sizes(read_boxes(video.with_suffix(".txt"))[1])
    assert get_sizes(objects[is_traced, BOX]) == pytest.approx(expected, abs=4)


@pytest.mark.parametrize("model", ["stdnet-lite", "tinydet-m"])
def test_boxes_of_a_crop_lie_on_its_objects(model, squares, tmp_path):
    config = make_config(model=model, turns=0.5, crop=64, batch_size=8)
    trainer, checked_count = create_trainer(config, squares, tmp_path), 0
    for batch in (create_batch(trainer, step) for step in range(8)):
        for row in batch.objects[batch.objects[:, QUALITY] == LabelQuality.TIGHT]:
            plane = batch.images[int(row[INDEX]), ..., 0].astype(float)
            x1, y1, x2, y2 = (row[BOX] + np.array([1, 1, -1, -1])).round().astype(int)
            contrast = plane[y1:y2, x1:x2] - np.median(plane)
            assert contrast.max() < -15 if row[CLASS] else contrast.min() > 15
            checked_count += 1
    assert checked_count > 40


def test_video_crops_have_an_aligned_reference_frame(video, tmp_path):
    batch = create_batch(create_trainer(make_config(), video.parent, tmp_path))
    differences = np.abs(np.diff(batch.images.astype(int))).mean((1, 2, 3))
    assert 0.5 < np.mean(differences > 0) < 1
    assert np.median(differences) < 4
    assert get_sizes(batch.objects[:, BOX]).max() < 60


def test_the_frame_cache_is_reused(video, tmp_path):
    first = create_batch(create_trainer(make_config(), video.parent, tmp_path))
    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()}
    second = create_batch(create_trainer(make_config(), video.parent, tmp_path))
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()} == written
    assert np.array_equal(first.images, second.images)


@pytest.mark.parametrize("model", ["stdnet-lite", "tinydet-s"])
def test_compositing_adds_aircraft_of_the_users_classes(model, tmp_path):
    data_path = write_squares(tmp_path, ["airplane", "drone"])
    config = make_config(model=model, composite_share=0.5, crop=128, batch_size=96, **FEW_ASSETS)
    batch = create_batch(create_trainer(config, data_path, tmp_path / "run"))
    is_composited = np.array([location.is_composited for location in batch.locations])
    synthetic = batch.objects[batch.objects[:, QUALITY] >= LabelQuality.SYNTHETIC]
    assert 0.3 < is_composited.mean() < 0.7
    assert is_composited[synthetic[:, INDEX].astype(int)].all()
    assert set(synthetic[:, CLASS]) == {UNKNOWN_CLASS, 0, 1}
    assert (batch.objects[:, QUALITY] == LabelQuality.TIGHT).sum() > 48


def test_a_false_positive_is_cropped_again_at_its_location(squares, tmp_path):
    trainer = create_trainer(make_config(batch_size=2), squares, tmp_path)
    batch, pool = create_batch(trainer), HardNegativePool()
    pool.add_false_positives(
        batch, np.array([[0, 64, 64, 0.1], [1, 10, 20, 0.5], [1, 30, 40, 0.9]])
    )
    (location,) = pool.locations
    assert location.clip_index == batch.locations[1].clip_index
    point = np.linalg.inv(batch.to_source[1]) @ [location.x, location.y, 1]
    assert point == pytest.approx([30, 40, 1])
    mined_batch = create_batch(trainer, 1, pool.locations)
    assert mined_batch.locations[0] == location
    pool.add_false_positives(mined_batch, np.array([[0, 64, 64, 0.9]]))
    assert len(pool.locations) == 1
