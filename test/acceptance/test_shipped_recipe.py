"""How the shipped weights relate to the shipped recipe."""

from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.training.config import SourceConfig, load_config


def test_the_card_differs_from_the_recipe_only_as_documented():
    """The weights were fine-tuned from another model; the recipe starts from scratch."""
    config, card = load_config("stdnet-lite", {}), Bundle.open("stdnet-lite").card
    recorded = card["recipe"] | {
        "footage": tuple(SourceConfig(**source) for source in card["recipe"]["footage"]),
        "credits": tuple(card["credits"][: len(config.credits)]),  # the verifier's follow
        "name": card["name"],
        "min_score": card["min_score"],
    }
    differing = {name for name, value in recorded.items() if getattr(config, name) != value}
    assert differing == {"start", "steps", "polish_steps"}
    assert config.start == "scratch"
    assert recorded["start"].keys() == {"sha256", "recipe"}
    assert config.steps == recorded["steps"] + recorded["polish_steps"]


def test_the_shipped_verifier_matches_its_recipe():
    config, card = load_config("verifier", {}), Bundle.open("stdnet-lite").card
    recorded = card["verifier_recipe"]
    recorded["footage"] = tuple(SourceConfig(**source) for source in recorded["footage"])
    assert recorded == {name: getattr(config, name) for name in recorded}
    assert config.verifier_card == {name: card[name] for name in ("verifier", "thresholds")}
    assert card["credits"] == [*load_config("stdnet-lite", {}).credits, *config.credits]


def test_the_recipes_read_only_training_splits():
    footage = load_config("stdnet-lite", {}).footage + load_config("verifier", {}).footage
    assert all(source.files.split("/")[1] in ("train", "train.json") for source in footage)
