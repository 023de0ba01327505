"""A model on disk: ONNX stages, safetensors weights and a JSON card. It contains no code."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.inference.model_config import (
    ARCHITECTURES,
    VERIFIER,
    VERIFIER_WEIGHTS,
    ModelConfig,
    VerifierConfig,
    get_architecture,
)
from stdnet_ros.utils.atomic import write_atomically

FORMAT_VERSION = 3
CARD, WEIGHTS = "card.json", "weights.safetensors"
SHIPPED_DIRECTORY = Path(__file__).parent.parent / "weights"


@dataclass(frozen=True)
class Bundle:
    directory: Path
    card: dict[str, Any]
    """In the current format, whichever format is on disk."""
    name: str
    classes: tuple[str, ...]
    min_score: float
    config: ModelConfig
    verifier: VerifierConfig | None

    @property
    def uses_colour(self) -> bool:
        return self.config.input.uses_colour

    @property
    def stages(self) -> tuple[str, ...]:
        return tuple(self.config.outputs)

    @property
    def int8_stages(self) -> tuple[str, ...]:
        """The files of the CPU INT8 stages; empty if the bundle has not been quantised."""
        files = self.config.int8_stages
        return files if set(files) <= set(self.card.get("sha256", {})) else ()

    @classmethod
    def open(cls, model: str | Path) -> "Bundle":
        """Opens a bundle by its name or its directory."""
        directory = _find_directory(model)
        try:
            card = _migrate_card(json.loads((directory / CARD).read_bytes()))
            name, classes = str(card["name"]), tuple(map(str, card["classes"]))
            if not classes or not 0 <= card["min_score"] <= 1:
                raise StdnetError("classes must not be empty, and min_score must be from 0 to 1")
            config = ModelConfig.from_card(card)
            verifier = VerifierConfig(**card["verifier"]) if "verifier" in card else None
            return cls(directory, card, name, classes, card["min_score"], config, verifier)
        except KeyError as error:
            raise StdnetError(f"{directory / CARD}: the entry {error} is missing") from error
        except (OSError, ValueError, TypeError) as error:
            raise StdnetError(f"{directory / CARD}: {format_error(error)}") from error

    def read_file(self, file: str) -> bytes:
        """Reads and verifies a file, since a damaged network may run and detect nothing."""
        path = self.directory / file
        try:
            data = path.read_bytes()
        except OSError as error:
            raise StdnetError(f"{path}: {error.strerror}") from error
        if compute_sha256(data) != self.card.get("sha256", {}).get(file):
            raise StdnetError(f"{path} is damaged: its SHA-256 is not the card's")
        if file.endswith(".onnx") and self.directory.parent != SHIPPED_DIRECTORY:
            from stdnet_ros.inference.onnx_utils import validate_graph  # onnx imports in 0.5 s

            validate_graph(path, data)
        return data

    def read_graphs(self) -> dict[str, bytes]:
        return {file: self.read_file(file) for file in (*self.stages, *self.int8_stages)}

    def read_verifier_files(self) -> dict[str, bytes]:
        files = (VERIFIER, VERIFIER_WEIGHTS) if self.verifier else ()
        return {file: self.read_file(file) for file in files}

    def read_all_files(self) -> dict[str, bytes]:
        return self.read_graphs() | {WEIGHTS: self.read_file(WEIGHTS)} | self.read_verifier_files()

    def save(self, directory: Path, **entries: Any) -> None:
        """Writes the bundle to `directory`, which may be its own, with `entries` on its card."""
        write_bundle(directory, self.read_all_files(), self.card | entries)


def _migrate_card(card: dict[str, Any]) -> dict[str, Any]:
    """Converts a card of any released format to the current one."""
    version = card["format_version"]
    if version not in range(1, FORMAT_VERSION + 1):
        raise StdnetError(
            f"its format is version {version}, and this release reads 1 to {FORMAT_VERSION}"
        )
    if version == FORMAT_VERSION:
        return card
    # Formats 1 and 2 imply the architecture's own layers, outputs and thresholds.
    preset = get_architecture(card["architecture"])
    implied = json.loads(json.dumps(preset.to_card()))
    if preset.input.uses_motion:
        implied["input"]["frame_offsets_s"][1] = dict(card["input"]).get("earlier_by_seconds", 0.0)
    stored = {key: value for key, value in card.items() if key != "input" and value is not None}
    return {"format_version": None} | implied | stored | {"format_version": FORMAT_VERSION}


def _list_named_bundles() -> dict[str, Path]:
    """The shipped bundles and, with precedence, those in $STDNET_MODEL_DIR."""
    roots = [SHIPPED_DIRECTORY]
    if user_directory := os.environ.get("STDNET_MODEL_DIR"):
        roots.append(Path(user_directory).expanduser())
    cards = (card for root in roots for card in sorted(root.glob(f"*/{CARD}")))
    return {card.parent.name: card.parent for card in cards}


def is_untrained_architecture(model: str | Path) -> bool:
    """Whether `model` is the name of an architecture for which there is no trained bundle."""
    has_no_bundle = model in ARCHITECTURES and model not in _list_named_bundles()
    return has_no_bundle and not Path(model, CARD).is_file()


def _find_directory(model: str | Path) -> Path:
    if is_untrained_architecture(model):
        raise StdnetError(
            f"{model} ships without weights. Train it with `stdnet train --model {model} "
            "--from imagenet --data LABELS --out RUN`, then give RUN/bundle as the model"
        )
    named = _list_named_bundles()
    directory = named[str(model)] if model in named else Path(model).expanduser()
    if not (directory / CARD).is_file():
        raise StdnetError(
            f"model {str(model)!r} is neither a shipped one ({', '.join(named)}) "
            f"nor a directory with a {CARD}"
        )
    return directory


def write_bundle(directory: Path, files: dict[str, bytes], card: dict[str, Any]) -> None:
    """Writes `files`, and then `card` with their checksums."""
    card = card | {"sha256": {name: compute_sha256(data) for name, data in files.items()}}
    text = json.dumps(card, indent=2, ensure_ascii=False) + "\n"
    for name, data in (files | {CARD: text.encode()}).items():
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(data)


def compute_sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
