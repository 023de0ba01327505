"""Centre AP and near recall on labelled clips, with and without STDnet-bST's rescoring.

python benchmarks/accuracy.py DATA/halmstad/val [--write-card]
"""

import argparse
import json
from pathlib import Path

from scenes import detect_clip, load_clip, score_detections
from tqdm import tqdm

from stdnet_ros import Detections, Detector, Tracker
from stdnet_ros.cli import flags
from stdnet_ros.evaluation.evaluator import EVAL_MIN_SCORE
from stdnet_ros.inference.detector import DetectorSettings
from stdnet_ros.tracking.viterbi import rescore_detections

GROUP_PATTERNS = {"visible": "V_*.mp4", "thermal": "IR_*.mp4"}


def measure_accuracy(detector: Detector, paths: list[Path], every: int, stills: bool) -> dict:
    results, rescored_results = [], []
    for path in tqdm(paths, disable=None, leave=False):
        tracker, clip = Tracker(link="overlap"), load_clip(path, every=every)
        for sequence in [[frame] for frame in clip] if stills else [clip]:
            for frame, detections in detect_clip(detector, sequence):
                # The paper's association uses no frame information, such as the homography.
                boxes_only = Detections(detections.boxes, detections.scores, frame.stamp)
                rescored = rescore_detections(boxes_only, tracker.update(boxes_only))
                results.append((frame._replace(image=None), detections))
                rescored_results.append((results[-1][0], rescored))
    metric, min_score = score_detections(results), detector.bundle.min_score
    figures = {
        "centre_ap": metric.compute_average_precision(),
        "near_recall": metric.compute_near_recall(min_score),
        "false_positives_per_frame": metric.count_false_positives(min_score) / len(results),
        "centre_ap_with_bst": score_detections(rescored_results).compute_average_precision(),
    }
    rounded = {name: value and round(value, 3) for name, value in figures.items()}
    return {"clips": len(paths), "near_labels": metric.near_labels, **rounded}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="Videos with MOT labels beside them.")
    parser.add_argument("--every", type=int, default=3, help="Frame step; 3 makes 30 fps 10 Hz.")
    parser.add_argument("--stills", action="store_true", help="Treat each frame as a first frame.")
    parser.add_argument("--write-card", action="store_true", help="Write metrics to the card.")
    flags.add_settings(parser, DetectorSettings)
    arguments = parser.parse_args()
    settings = flags.get_setting_values(arguments, DetectorSettings)
    detector, results = Detector(**settings | {"min_score": EVAL_MIN_SCORE}), {}
    for group, pattern in GROUP_PATTERNS.items():
        if not (paths := sorted(arguments.directory.glob(pattern))):
            parser.error(f"no file matches {arguments.directory / pattern}")
        results[group] = measure_accuracy(detector, paths, arguments.every, arguments.stills)
    print(detector, json.dumps(results, indent=2))
    if arguments.write_card:
        card_figures = {
            group: {name: figures[name] for name in ("centre_ap", "near_recall")}
            for group, figures in results.items()
        }
        metrics = {"/".join(arguments.directory.parts[-2:]): card_figures}
        detector.bundle.save(detector.bundle.directory, metrics=metrics)


if __name__ == "__main__":
    main()
