"""Training a verifier, and what fine-tuning does with an existing one."""

import numpy as np
import pytest
from training_helpers import FEW_ASSETS, make_config, write_squares

from stdnet_ros import Detector
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.sim.ground_objects import build_vehicle, render_ground_sprite
from stdnet_ros.sim.surfaces import PatchSequence
from stdnet_ros.training.config import SourceConfig
from stdnet_ros.training.data.dataset import load_training_data
from stdnet_ros.training.distributed import DistributedContext
from stdnet_ros.training.train import train_model
from stdnet_ros.training.verifier.composer import GROUND_LABEL
from stdnet_ros.training.verifier.scenes import Motion, composite_object, get_principal_axis
from stdnet_ros.training.verifier.train import train_verifier


def run_training(config, data_path, directory):
    data = load_training_data(config, data_path)
    train_model(config, data, DistributedContext(), directory, worker_count=0)
    return data, Bundle.open(directory / "bundle")


@pytest.mark.parametrize("heading", [0.0, 0.6, 1.57, 2.4])
def test_a_vehicle_points_along_its_heading(heading):
    rng, patches = np.random.default_rng(1), np.full((3, 96, 96), 200, np.float32)
    sequence = PatchSequence(patches, np.array([0, 0.1, 0.7]), patches[0, :32, :32].copy(), 12)
    sprite = render_ground_sprite(rng, build_vehicle, heading, elevation=1.5)
    composite_object(sequence, [sprite], 20, Motion(np.zeros(2), np.zeros(2)), -100)
    assert abs(np.sin(get_principal_axis(sequence, 24)[0] - heading)) < 0.2


def test_a_recipe_trains_a_verifier_and_resumes_it(video, simulated_frames, tmp_path):
    config = make_config(
        start="stdnet-lite",
        steps=0,
        footage=(SourceConfig("*.mp4", class_name="drone"),),
        single_class="flying",
        composite_share=1,
        verifier_samples=150,
        verifier_steps=3,
        verifier_card={"verifier": {"budget": 3}},
        **FEW_ASSETS,
    )
    data, bundle = run_training(config, video.parent, tmp_path)
    assert bundle.verifier.budget == 3
    assert bundle.read_graphs() == Bundle.open("stdnet-lite").read_graphs()
    assert Detector(bundle.directory).detect(simulated_frames[0].image, 0).class_scores[0].any()
    (chunk_path,) = tmp_path.glob("verifier/*/samples-*.npz")
    assert 0.25 < (np.load(chunk_path)["labels"] == GROUND_LABEL).mean() < 0.75
    chunk_path.unlink()
    parent, context = Bundle.open("stdnet-lite"), DistributedContext()
    train_verifier(config, data, parent, context, tmp_path / "verifier")
    assert not chunk_path.exists()  # a finished run needs no samples


@pytest.mark.parametrize(("single_class", "keeps_verifier"), [("flying", True), ("", False)])
def test_fine_tuning_keeps_the_verifier_only_for_the_same_classes(
    single_class, keeps_verifier, verifier_bundle, tmp_path
):
    """It would suppress a user's own classes, such as people or cars."""
    config = make_config(start=str(verifier_bundle), steps=1, single_class=single_class)
    (tmp_path / "data").mkdir()
    _, bundle = run_training(config, write_squares(tmp_path / "data"), tmp_path / "run")
    assert bool(bundle.read_verifier_files()) == keeps_verifier
