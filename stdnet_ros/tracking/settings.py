"""The tracker's settings."""

from dataclasses import dataclass, replace

from stdnet_ros.core.types import ScoreThresholds
from stdnet_ros.settings import Settings, setting
from stdnet_ros.tracking.track import TUBELET_LENGTH

_DEFAULT_THRESHOLDS = ScoreThresholds()


def _declare_override(name: str) -> float | None:
    """Declares a setting that overrides the field `name` of the model's `ScoreThresholds`."""
    spec = ScoreThresholds.get_specs()[name]
    text = f"{spec.description} By default the model's value, or {spec.default} if it gives none."
    return setting(None, text, bounds=spec.bounds, value_type=float, dynamic=True)


@dataclass(frozen=True)
class TrackerSettings(Settings):
    link: str = setting(
        "distance",
        "The association method. overlap is STDnet-bST as published; it loses objects that move by "
        "more than their own size between frames.",
        choices=("distance", "overlap"),
    )
    start_score: float | None = _declare_override("start_score")
    confirm_score: float | None = _declare_override("confirm_score")
    still_odds: float | None = _declare_override("still_odds")
    confirm_hits: int = setting(
        3,
        "The minimum number of detections that confirm a track. More are needed in dense clutter.",
        bounds=(1, TUBELET_LENGTH),
        dynamic=True,
    )
    max_coast: float = setting(
        1.0,
        "The maximum time in seconds that a confirmed track is kept undetected (distance link).",
        bounds=(0, 60),
        dynamic=True,
    )
    speed: float = setting(
        150.0, "The typical speed of a new object, in px/s (distance link).", bounds=(1, 10_000)
    )
    acceleration: float = setting(
        100.0,
        "The typical acceleration of an object, in px/s^2 (distance link). A higher value follows "
        "sharper turns and confuses neighbouring objects more often.",
        bounds=(1, 100_000),
    )
    window: int = setting(
        4,
        "The number of recent detections averaged in a track's score.",
        bounds=(2, TUBELET_LENGTH),
    )
    mount_roll: float = setting(
        0.0, "Camera roll on the body in degrees; positive is right side down.", bounds=(-360, 360)
    )
    mount_pitch: float = setting(
        0.0, "Camera pitch on the body in degrees; positive looks down.", bounds=(-360, 360)
    )
    mount_yaw: float = setting(
        0.0, "Camera yaw on the body in degrees; positive looks left.", bounds=(-360, 360)
    )
    attitude_offset: float = setting(
        0.0, "Seconds to add to an attitude's stamp to get the camera's time.", bounds=(-1e10, 1e10)
    )
    attitude_sigma: float = setting(
        0.05, "The standard deviation of the attitude's noise, in degrees.", bounds=(0, 10)
    )
    steady_rate: float = setting(
        0.2,
        "The line-of-sight rate, in degrees per second, below which a bearing is steady.",
        bounds=(0, 90),
        dynamic=True,
    )
    miss_spans: float = setting(
        4.0,
        "The predicted miss distance, in multiples of the object's span, below which a bearing is "
        "steady. A higher value gives more warnings.",
        bounds=(0, 1000),
        dynamic=True,
    )
    clear_distance: float = setting(
        152.0,
        "The miss distance in metres below which an aircraft of clear_span is not CLEAR until it "
        "has passed. The default is that of a near mid-air collision; 0 disables this test.",
        bounds=(0, 10_000),
        dynamic=True,
    )
    clear_span: float = setting(
        11.0,
        "The span in metres of the smallest aircraft for which clear_distance holds. A lower value "
        "gives CLEAR less often.",
        bounds=(0.01, 100),
        dynamic=True,
    )
    blind_after: float = setting(
        0.35,
        "Seconds without a frame until the status is BLIND. Raise it for a camera below 4 Hz.",
        bounds=(0.01, 60),
        dynamic=True,
    )

    def resolve_thresholds(self, model_thresholds: ScoreThresholds | None) -> ScoreThresholds:
        """Returns `model_thresholds`, or the defaults, overridden by the values set here."""
        thresholds = model_thresholds or _DEFAULT_THRESHOLDS
        values = {name: getattr(self, name) for name in vars(thresholds)}
        overrides = {name: value for name, value in values.items() if value is not None}
        return replace(thresholds, **overrides) if overrides else thresholds
