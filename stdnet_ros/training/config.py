"""The settings of a training run, and the YAML recipes that they are read from."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from stdnet_ros.core.types import ScoreThresholds
from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.model_config import ARCHITECTURES, LITE, VerifierConfig
from stdnet_ros.settings import Settings, setting

IMAGENET, SCRATCH = "imagenet", "scratch"
RECIPE_DIRECTORY = Path(__file__).parent / "recipes"
_EXPORT_ONLY_SETTINGS = (
    "name",
    "score_offset",
    "min_score",
    "credits",
    "verifier_samples",
    "verifier_steps",
    "verifier_card",
)
_ZERO_STEPS_ERROR = "steps must be above 0, unless verifier_steps is"
_FRACTION, _WEIGHT = (0, 1), (0, 1000)


@dataclass(frozen=True)
class SourceConfig(Settings):
    """One entry of a recipe's `footage` list."""

    files: str = setting("", "Glob below --data: videos, label files, directories or images.")
    share: float = setting(1.0, "Sampling weight relative to the other sources.", bounds=_WEIGHT)
    labels: str = setting(
        "loose", "Quality of the boxes.", choices=("tight", "approximate", "loose", "none")
    )
    sky: bool | None = setting(
        None, "Whether smooth areas are sky. Default: true for sequences.", value_type=bool
    )
    class_name: str = setting("", "Replaces the class of every object in this source.")


@dataclass(frozen=True)
class TrainConfig(Settings):
    """Every setting is a recipe key and a flag; the last three fields are recipe keys only."""

    model: str = setting(LITE, "Architecture to train.", choices=tuple(ARCHITECTURES))
    start: str = setting(
        "",
        "Initial weights: the name or directory of a bundle to fine-tune; imagenet, which "
        "downloads a backbone from huggingface.co; or scratch.",
    )
    name: str = setting("", "Name on the model card. Default: the architecture's name.")
    seed: int = setting(0, "Random seed of the weights, split and crops.", bounds=(0, 2**31))
    steps: int = setting(
        1000, "Number of optimiser steps; 0 keeps the parent's detector.", bounds=(0, 10**8)
    )
    polish_steps: int = setting(
        0, "Steps appended to `steps`, with twice the contrail rate.", bounds=(0, 10**8)
    )
    minutes: float = setting(0.0, "Time limit; above 0, it replaces `steps`.", bounds=(0, 10**6))
    batch_size: int = setting(8, "Crops per step in each process.", bounds=(1, 4096))
    crop: int = setting(256, "Crop side in pixels; 0 uses whole frames.", bounds=(0, 8192))
    turns: float = setting(0.25, "Probability that a crop is rotated.", bounds=_FRACTION)
    optimiser: str = setting("muon", "Optimisation algorithm.", choices=("muon", "adamw", "sgd"))
    learning_rate: float = setting(0.002, "Peak of the cosine schedule.", bounds=_FRACTION)
    warm_up: int = setting(100, "Steps of learning-rate warm-up.", bounds=(1, 10**6))
    weight_decay: float = setting(0.0, "Weight decay of AdamW and SGD.", bounds=_FRACTION)
    mined_share: float = setting(0.0, "Fraction of crops at hard negatives.", bounds=(0, 0.9))
    composite_share: float = setting(
        0.0, "Fraction of crops with synthetic aircraft and sensor effects.", bounds=_FRACTION
    )
    near_share: float = setting(
        0.25, "Fraction of composited crops with a near aircraft.", bounds=_FRACTION
    )
    simulated_share: float = setting(0.2, "Sampling weight of landscapes.", bounds=(1e-3, 1000))
    ground_share: float = setting(0.0, "Sampling weight of ground clutter.", bounds=_WEIGHT)
    landscapes: int = setting(240, "Number of procedural landscapes.", bounds=(1, 10**4))
    grounds: int = setting(0, "Number of procedural ground clutter images.", bounds=(0, 10**4))
    airframes: int = setting(4000, "Number of rendered aircraft sprites.", bounds=(1, 10**5))
    sky_logit_prior: float = setting(
        0.0, "stdnet-lite: logit that scores learn to add on a smooth sky.", bounds=(0, 5)
    )
    anchors: str = setting(
        "kmeans", "Anchors fitted to the labels, or the paper's.", choices=("kmeans", "paper")
    )
    shorter_side: int = setting(
        0, "STDnet, TinyDet: resize frames to this shorter side; 0 keeps them.", bounds=(0, 8192)
    )
    region: int = setting(0, "STDnet: region side in pixels; 0 is the paper's.", bounds=(0, 256))
    regions: int = setting(4, "Regions per crop that train the late stage.", bounds=(2, 1024))
    rcn_samples: int = setting(64, "STDnet: RCN mini-batch size per crop.", bounds=(2, 10**4))
    proposals: int = setting(128, "STDnet, TinyDet: proposals per crop.", bounds=(1, 10**4))
    samples: int = setting(32, "STDnet, TinyDet: sampled RoIs per crop.", bounds=(4, 10**4))
    val_share: float = setting(
        0.2, "Fraction of sequences held out, if the data has no split.", bounds=(0, 0.9)
    )
    single_class: str = setting("", "Merges all classes into one class of this name.")
    ignore: str = setting("", "Comma-separated classes whose boxes become ignored regions.")
    extra_small: bool = setting(False, "Keeps only images with a box of at most 256 px².")
    score_offset: float = setting(
        0.0, "stdnet-lite: added to the score logit on export.", bounds=(-5, 5)
    )
    min_score: float = setting(0.05, "Default score threshold of the bundle.", bounds=_FRACTION)
    verifier_steps: int = setting(
        0, "Optimiser steps of a new verifier; 0 trains none.", bounds=(0, 10**8)
    )
    verifier_samples: int = setting(
        200_000, "Number of samples that the verifier trains on.", bounds=(1, 10**8)
    )
    footage: tuple[SourceConfig, ...] | None = None
    """None makes `--data` the only source, with tight labels."""
    credits: tuple[str, ...] = ()
    verifier_card: dict[str, Any] | None = None
    """The card's `verifier` and `thresholds` entries for a new verifier."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.crop % 64 or self.region % 4:
            raise StdnetError("crop must be a multiple of 64, and region a multiple of 4")
        if self.composite_share and not self.crop:
            raise StdnetError("composite_share must be 0 when crop is 0")
        if not (self.steps or self.minutes or self.verifier_steps):
            raise StdnetError(_ZERO_STEPS_ERROR)
        if not (self.steps or self.minutes) and self.start in (IMAGENET, SCRATCH):
            raise StdnetError(f"with steps 0, start must be a bundle, not {self.start}")
        if not self.start:
            raise StdnetError(
                f"{self.model} needs initial weights: --from BUNDLE; --from {IMAGENET}, which "
                f"downloads a backbone; or --from {SCRATCH}"
            )

    def get_checkpoint_settings(self) -> dict[str, Any]:
        """Returns the settings that must not change when a run resumes."""
        return {k: v for k, v in asdict(self).items() if k not in _EXPORT_ONLY_SETTINGS}


def load_config(recipe: str | None, overrides: dict[str, Any]) -> TrainConfig:
    """Layers the family's defaults, the defaults for `footage`, `recipe` and then `overrides`.

    `recipe` is a file or a shipped recipe's name. With no recipe, model or start, it is `LITE`.
    """
    if not recipe and not {"model", "start"} & overrides.keys():
        recipe = LITE
    values = _read_recipe(_find_recipe(recipe)) if recipe else {}
    requested = values | overrides
    if (start := requested.get("start")) and start not in (IMAGENET, SCRATCH):
        actual = Bundle.open(start).config.name
        if (expected := requested.setdefault("model", actual)) != actual:
            raise StdnetError(f"{start} is a {actual}, so {expected} cannot start from it")
    TrainConfig.get_specs()["model"].validate_value("model", model := requested.get("model", LITE))
    names = [ARCHITECTURES[model].family, *(["footage"] if "footage" in values else [])]
    defaults = [_read_recipe(RECIPE_DIRECTORY / f"{name}.yaml") for name in names]
    merged: dict[str, Any] = {}
    for layer in (*defaults, values, overrides):
        merged |= ({"minutes": 0.0} if "steps" in layer else {}) | layer
    return TrainConfig(**merged | {"model": model})


def _find_recipe(name: str) -> Path:
    shipped = {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.yaml"))}
    if not Path(name).is_file() and name not in shipped:
        raise StdnetError(f"recipe {name!r} is neither a file nor one of {', '.join(shipped)}")
    return Path(name) if Path(name).is_file() else shipped[name]


def _read_recipe(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes())
        if not isinstance(values, dict):
            raise StdnetError("a recipe must be a YAML mapping of settings")
        if values.get("steps") == 0 and not values.get("verifier_steps"):
            raise StdnetError(_ZERO_STEPS_ERROR)
        return {name: _parse_value(name, value) for name, value in values.items()}
    except (yaml.YAMLError, TypeError, StdnetError) as error:
        raise StdnetError(f"{path}: {format_error(error)}") from error


def _parse_value(name: str, value: Any) -> Any:
    if name == "footage":
        return tuple(SourceConfig(**entry) for entry in value or ())
    if name == "verifier_card":
        entries = dict(value)
        return {
            "verifier": asdict(VerifierConfig(**entries.pop("verifier", {}))),
            "thresholds": asdict(ScoreThresholds(**entries.pop("thresholds", {}), **entries)),
        }
    if name == "credits":
        return (value,) if isinstance(value, str) else tuple(map(str, value or ()))
    if not (spec := TrainConfig.get_specs().get(name)):
        raise StdnetError(f"{name} is not a training setting")
    if spec.value_type is float and re.fullmatch(r"\d+(\.\d*)?[eE][-+]?\d+", str(value)):
        value = float(value)  # YAML 1.1 parses 4e-3 as a string
    spec.validate_value(name, value)
    return value
