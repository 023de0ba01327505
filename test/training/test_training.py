"""Training runs, from the command line and through the `Trainer`."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torchvision
from field_cases import make_sky_image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_helpers import FEW_ASSETS, create_trainer, make_config, write_squares

from stdnet_ros import Detector, StdnetError
from stdnet_ros.inference.bundle import WEIGHTS, Bundle
from stdnet_ros.inference.model_config import ARCHITECTURES
from stdnet_ros.models import build_model, load_model
from stdnet_ros.training import pretrained
from stdnet_ros.training.config import SourceConfig, TrainConfig
from stdnet_ros.training.data.dataset import load_training_data
from stdnet_ros.training.distributed import DistributedContext
from stdnet_ros.training.families import create_family
from stdnet_ros.training.train import train_model
from stdnet_ros.training.trainer import Trainer

COMPOSITES = {"footage": (SourceConfig("*.mp4"),), "composite_share": 1, "batch_size": 8}
COMPOSITES |= FEW_ASSETS | {"single_class": "flying"}

TRAIN_WITH_FREQUENT_CHECKPOINTS = (
    "from stdnet_ros.training import trainer; trainer.CHECKPOINT_INTERVAL_S = 1;"
    "import stdnet_ros.__main__"
)
TRAIN_AND_SAVE_PER_RANK = """
import sys, torch
from stdnet_ros.cli import main
from stdnet_ros.training.families import LiteTraining
from stdnet_ros.training.trainer import Trainer

images = []

def forward(family, batch, forward=LiteTraining.forward):
    images.append(torch.tensor(batch.images))
    return forward(family, batch)

def save_checkpoint(trainer, save_checkpoint=Trainer.save_checkpoint):
    save_checkpoint(trainer)
    state = [parameter.data for parameter in trainer.family.parameters()], images[0]
    torch.save(state, f"rank{trainer.context.rank}.pt")

LiteTraining.forward, Trainer.save_checkpoint = forward, save_checkpoint
if __name__ == "__main__":
    sys.exit(main())
"""


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares"))


def create_overconfident_trainer(config, data_path, directory):
    """Returns a trainer whose model has a false positive in nearly every crop."""
    data = load_training_data(config, data_path)
    family = create_family(config, data)
    family.model.late.head[2].bias.data[0] = 20
    return Trainer(family, data, DistributedContext(), directory)


def test_a_killed_fine_tuning_resumes_and_gives_an_int8_model_of_the_users_classes(
    run_cli_subprocess, squares, tmp_path
):
    flags = f"--from stdnet-lite --data {squares} --out run --steps 240 --batch-size 8".split()
    command = [sys.executable, "-c", TRAIN_WITH_FREQUENT_CHECKPOINTS, "train", *flags]
    one_core = [min(os.sched_getaffinity(0))]
    with subprocess.Popen(
        command, cwd=tmp_path, preexec_fn=lambda: os.sched_setaffinity(0, one_core)
    ) as process:
        while not (tmp_path / "run/checkpoint.pt").exists() and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    step = torch.load(tmp_path / "run/checkpoint.pt")["step"]
    result = run_cli_subprocess("train", *flags)
    assert result.returncode == 0, result.stderr
    assert f" {step}/240" in result.stderr
    assert " 0/240" not in result.stderr
    assert "validating on 8 frames of 2 sequences" in result.stdout

    detector = Detector(tmp_path / "run/bundle", precision="int8")
    assert detector.precision == "int8"
    assert detector.bundle.card["metrics"]["val"]["ap50"] > 0.9
    assert detector.bundle.card["credits"] == Bundle.open("stdnet-lite").card["credits"]
    image = cv2.imread(str(squares / "day0_000.png"))
    first, second = detector.detect(image, 0.0), detector.detect(image // 2, 0.1)
    assert sorted(first.class_ids[:2]) == ["cold", "warm"]
    # A model trained on stills must not receive a reference frame.
    assert np.array_equal(detector.detect(image, 0.2).scores, first.scores)
    assert second.info.previous_stamp == 0.0
    curves = EventAccumulator(str(tmp_path / "run/curves")).Reload()
    assert curves.Scalars("loss/class")[-1].value < curves.Scalars("loss/class")[0].value
    assert curves.Scalars("val/ap50")[-1].step == 240


def test_a_footage_recipe_trains_a_model_that_detects_aircraft(run_cli_subprocess, video, tmp_path):
    (tmp_path / "recipe.yaml").write_text(
        "{steps: 200, polish_steps: 50, batch_size: 8, learning_rate: 4e-3, landscapes: 3,"
        " airframes: 60, min_score: 0.01, footage: [{files: '*.mp4'}]}"
    )
    flags = "--recipe", "recipe.yaml", "--data", video.parent, "--out", "run"
    result = run_cli_subprocess("train", *flags)
    assert result.returncode == 0, result.stderr
    assert "250/250" in result.stderr
    image = np.full((200, 300), 180, np.uint8)
    image[100:104, 150:158] = 70
    detections = Detector(tmp_path / "run/bundle").detect(image, 0.0)
    assert (detections.boxes[0, :2] + detections.boxes[0, 2:]) / 2 == pytest.approx(
        [154, 102], abs=4
    )
    assert detections.class_ids[0] == "flying"
    assert b"stdnet_ros/" not in (tmp_path / "run/bundle/early.onnx").read_bytes()


def test_two_processes_train_one_model_on_different_crops(squares, tmp_path):
    (tmp_path / "script.py").write_text(TRAIN_AND_SAVE_PER_RANK)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    flags = "--from", "stdnet-lite", "--data", squares, "--out", "run", "--minutes", "0.02"
    result = subprocess.run(
        [*torchrun, *rendezvous, "script.py", "train", *flags],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("bundle: ") == 1
    parameters, images = zip(*(torch.load(tmp_path / f"rank{n}.pt") for n in (0, 1)), strict=True)
    assert all(map(torch.equal, *parameters))
    assert not torch.equal(*images)
    assert json.loads((tmp_path / "run/bundle/card.json").read_text())["recipe"]["steps"] > 1


def test_invalid_labels_stop_the_command_before_it_trains(run_cli_subprocess, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((9, 9), np.uint8))
    (tmp_path / "a.txt").write_text("0 .5 .5 .2 .2\n0 .5 .5 .2\n")
    flags = "--model", "tinydet-s", "--from", "scratch", "--data", ".", "--out", "run"
    result = run_cli_subprocess("train", *flags)
    assert result.returncode == 1
    assert "a.txt, row 2" in result.stderr
    assert not (tmp_path / "run").exists()


def test_the_card_records_the_recipe_and_the_parent(video, tmp_path):
    parent = Bundle.open("stdnet-lite")
    offset = parent.card["recipe"]["score_offset"]
    settings = {"start": "stdnet-lite", "steps": 1, "learning_rate": 0, "score_offset": offset}
    config = make_config(**settings, **COMPOSITES)
    train_model(config, load_training_data(config, video.parent), DistributedContext(), tmp_path)
    after, before = (Detector(m, precision="fp32") for m in (tmp_path / "bundle", "stdnet-lite"))
    recipe = dict(after.bundle.card["recipe"])
    start, footage = recipe.pop("start"), tuple(SourceConfig(**s) for s in recipe.pop("footage"))
    assert start == {"sha256": parent.card["sha256"][WEIGHTS], "recipe": parent.card["recipe"]}
    min_score = after.bundle.card["min_score"]
    assert (
        TrainConfig(**recipe, start="stdnet-lite", footage=footage, min_score=min_score) == config
    )
    actual, expected = (detector.detect(make_sky_image(), 0.0) for detector in (after, before))
    assert actual.boxes[0] == pytest.approx(expected.boxes[0], abs=1)
    assert actual.scores[0] == pytest.approx(expected.scores[0], abs=0.05)


def test_a_resumed_run_equals_an_uninterrupted_one(video, tmp_path):
    config = make_config(
        steps=12, mined_share=0.5, sky_logit_prior=1, **COMPOSITES | {"batch_size": 16}
    )
    torch.set_num_threads(1)  # more threads contend on a busy machine
    expected = list(
        create_overconfident_trainer(config, video.parent, tmp_path / "whole").run_steps(0)
    )
    interrupted = create_overconfident_trainer(config, video.parent, tmp_path)
    actual = list(islice(interrupted.run_steps(0), 7))
    interrupted.save_checkpoint()
    assert len(interrupted.hard_negatives.locations) >= 50  # enough to be sampled
    assert actual + list(create_trainer(config, video.parent, tmp_path).run_steps(0)) == expected
    with pytest.raises(StdnetError, match="another recipe, whose seed differs"):
        create_trainer(replace(config, seed=1), video.parent, tmp_path)


def test_workers_render_the_same_batches_as_the_main_process(squares, tmp_path):
    config = make_config(steps=3, batch_size=4, composite_share=0.5, **FEW_ASSETS)
    expected, actual = (
        list(create_trainer(config, squares, tmp_path / str(count)).run_steps(count))
        for count in (0, 2)
    )
    assert actual == expected


def test_training_on_labels_samples_hard_negatives(squares, tmp_path):
    trainer = create_overconfident_trainer(make_config(steps=4, mined_share=0.5), squares, tmp_path)
    batches = []
    trainer.family.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0]))
    list(trainer.run_steps(0))
    assert batches[0].mined_count == 0 < batches[-1].mined_count
    assert batches[-1].locations[0] in trainer.hard_negatives.locations


def test_fine_tuning_starts_from_the_parents_function(video, tmp_path):
    trainer = create_trainer(make_config(start="stdnet-lite"), video.parent, tmp_path)
    tuned, parent = trainer.family.model.cpu().eval(), load_model(Bundle.open("stdnet-lite"))
    frames = torch.randint(255, (1, 68, 68, 2))
    features, _ = expected = parent.early(frames)
    torch.testing.assert_close(tuned.early(frames), expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(tuned.late(features), parent.late(features))


@pytest.mark.parametrize(
    ("recipe", "precision"), [("tinydet-paper", "bf16"), ("stdnet-paper", "fp32"), ("lite", "fp16")]
)
def test_the_shipped_recipes_run_in_each_precision(recipe, precision, squares, tmp_path):
    overrides = {"batch_size": 2, "regions": 2, "samples": 4}
    overrides |= {"model": "tinydet-s", "shorter_side": 80} if "tinydet" in recipe else {}
    trainer = create_trainer(make_config(recipe, **overrides), squares, tmp_path, precision)
    dtypes = set()
    for layer in trainer.family.modules():
        if type(layer) is torch.nn.Conv2d:
            layer.register_forward_hook(lambda _, __, output: dtypes.add(output.dtype))
    assert len(list(trainer.run_steps(0))) == 2
    assert dtypes == {{"bf16": torch.bfloat16, "fp16": torch.half, "fp32": torch.float}[precision]}


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU decides the precision")
def test_the_default_precision_is_bf16_only_on_a_cpu_with_bf16():
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    assert DistributedContext().precision == ("bf16" if has_bf16 else "fp32")


def test_the_imagenet_backbone_reads_bgr_as_resnet_reads_rgb(monkeypatch):
    resnet = torchvision.models.resnet50().eval()
    monkeypatch.setattr(pretrained, "download_weights", lambda _: resnet.state_dict())
    model = build_model(ARCHITECTURES["stdnet-c2"], 1).eval()
    pretrained.load_resnet(model)
    bgr = torch.randint(255, (1, 32, 32, 3))
    normalise = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    early_layers = torch.nn.Sequential(*list(resnet.children())[:5])
    expected = early_layers(normalise(bgr.flip(3).movedim(3, 1) / 255))
    torch.testing.assert_close(model.early(bgr)[0], expected, atol=0.05, rtol=0)
    assert torch.equal(model.head.resnet.layer4[2].conv3.weight, resnet.layer4[2].conv3.weight)
