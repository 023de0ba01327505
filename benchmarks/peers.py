"""The peer detectors. Each is called with an image and the previous image, or None."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
import yolo
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction
from torchvision.ops import nms
from transformers import AutoImageProcessor, DetrForObjectDetection

from stdnet_ros.core.boxes import make_boxes, to_opencv_homography
from stdnet_ros.core.image import LumaConverter
from stdnet_ros.inference.backends.base import Stage
from stdnet_ros.inference.backends.openvino import compile_model, has_bf16
from stdnet_ros.inference.frame_buffer import FrameBuffer
from stdnet_ros.training.distributed import DistributedContext

BoxesAndScores = tuple[np.ndarray, np.ndarray]
MIN_SCORE, MAX_DETECTIONS = 0.001, 100
SLICE_PX = 256  # the size of the training crops


def _apply_nms(boxes: np.ndarray, scores: np.ndarray) -> BoxesAndScores:
    """Suppresses boxes that touch, because duplicates of a tiny box seldom reach an IoU of 0.5."""
    padded = torch.tensor(boxes + np.array([-2, -2, 2, 2]), dtype=torch.float32)
    keep = nms(padded, torch.tensor(scores, dtype=torch.float32), 0.1)[:MAX_DETECTIONS].numpy()
    return boxes[keep], scores[keep]


class YoloDetector:
    """YOLO26n-p2 from train_yolo.py, on OpenVINO at the frame's resolution."""

    def __init__(self, run_directory: Path) -> None:
        checkpoint = torch.load(run_directory / "checkpoint.pt", weights_only=True)
        self._network = yolo.YoloP2()
        self._network.load_state_dict(checkpoint["model"])
        self._network.yolo.eval().fuse(verbose=False)
        self._get_stage = cache(self._compile_stage)

    def _compile_stage(self, height: int, width: int) -> tuple[Stage, np.ndarray]:
        """Returns the compiled network, and the x, y and stride of each anchor."""
        shape = 1, *yolo.get_input_shape(width, height)[2:], 2
        example_input = torch.zeros(shape, dtype=torch.uint8)
        graph = yolo.export_onnx(yolo.RawOutputs(self._network).eval(), example_input)
        anchors = []
        for stride in 4, 8, 16, 32:
            y, x = np.indices((shape[1] // stride, shape[2] // stride)).reshape(2, -1) + 0.5
            anchors.append(np.column_stack([x, y, np.ones_like(x)]) * stride)
        (stage,) = compile_model(graph, [shape], cv2.getNumberOfCPUs(), has_bf16())
        return stage, np.vstack(anchors)

    def _detect_pair(self, current: np.ndarray, reference: np.ndarray) -> BoxesAndScores:
        stage, anchors = self._get_stage(*current.shape)
        bottom, right = np.subtract(stage.input.shape[1:3], current.shape).tolist()
        pair = cv2.merge([current, reference])
        stage.input[0] = cv2.copyMakeBorder(pair, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
        stage.run()
        distances, logits = stage.outputs[0][0].T, stage.outputs[1][0, 0]
        indices = np.flatnonzero(logits > np.log(MIN_SCORE))
        indices = indices[np.argsort(-logits[indices])[: 20 * MAX_DETECTIONS]]
        offsets = distances[indices] * anchors[indices, 2:] * (-1, -1, 1, 1)
        boxes = np.tile(anchors[indices, :2], 2) + offsets
        return _apply_nms(boxes, 1 / (1 + np.exp(-logits[indices])))

    def __call__(self, image: np.ndarray, _: np.ndarray | None) -> BoxesAndScores:
        luma = LumaConverter()(image)
        return self._detect_pair(luma, luma)

    def detect_with_motion(self, image: np.ndarray, previous: np.ndarray | None) -> BoxesAndScores:
        """Detects with `previous` as the reference frame, aligned as for stdnet-lite."""
        size = image.shape[1::-1]
        frame_buffer = FrameBuffer(*size)
        for index, frame in enumerate([image] if previous is None else [previous, image]):
            current, reference = frame_buffer.add_frame(frame, index / 10, np.empty((0, 4))).frames
        aligned = current.levels[0].copy()
        if reference is not current:
            warp = to_opencv_homography(reference.to_current)
            cv2.warpPerspective(
                reference.levels[0], warp, size, aligned, borderMode=cv2.BORDER_TRANSPARENT
            )
        return self._detect_pair(current.levels[0], aligned)


class SlicedDetector(DetectionModel):
    """A `YoloDetector` through SAHI, with SAHI's default overlap, full-frame pass and merging."""

    def set_model(self, model: YoloDetector) -> None:
        self.model = model

    def set_device(self, _: str | None = None) -> None:
        self.device = "cpu"

    def perform_inference(self, image: np.ndarray) -> None:
        self._original_predictions = self.model(image, None)

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list: list, full_shape_list: list | None = None
    ) -> None:
        shift, shape = np.ravel(shift_amount_list).tolist(), np.ravel(full_shape_list).tolist()
        boxes, scores = self._original_predictions
        predictions = [
            ObjectPrediction(box, 0, "flying", score=score, shift_amount=shift, full_shape=shape)
            for box, score in zip(boxes.clip(min=0).tolist(), scores.tolist(), strict=True)
            if score >= 5 * MIN_SCORE and box[2] > box[0] and box[3] > box[1]
        ]
        self._object_prediction_list_per_image = [predictions]

    def __call__(self, image: np.ndarray, _: np.ndarray | None) -> BoxesAndScores:
        image = cv2.cvtColor(LumaConverter()(image), cv2.COLOR_GRAY2BGR)
        result = get_sliced_prediction(image, self, SLICE_PX, SLICE_PX, verbose=0)
        predictions = result.object_prediction_list
        boxes = np.reshape([prediction.bbox.to_xyxy() for prediction in predictions], (-1, 4))
        return _apply_nms(boxes, np.array([prediction.score.value for prediction in predictions]))


class DetrDetector:
    """The published DETR at 800 px, in torch. The score is the sum over `FLYING_CLASSES`."""

    MODEL_NAME = "facebook/detr-resnet-50"
    FLYING_CLASSES = "airplane", "bird", "kite", "frisbee", "sports ball"

    def __init__(self) -> None:
        self._processor = AutoImageProcessor.from_pretrained(self.MODEL_NAME)
        self._model = DetrForObjectDetection.from_pretrained(self.MODEL_NAME).eval()
        self._classes = [self._model.config.label2id[name] for name in self.FLYING_CLASSES]

    @torch.no_grad()
    def __call__(self, image: np.ndarray, _: np.ndarray | None) -> BoxesAndScores:
        rgb = cv2.cvtColor(image, cv2.COLOR_BGR2RGB if image.ndim == 3 else cv2.COLOR_GRAY2RGB)
        inputs = self._processor(images=rgb, return_tensors="pt")
        with DistributedContext().autocast():
            states = self._model.model(**inputs).last_hidden_state[0].float()
        scores = self._model.class_labels_classifier(states).softmax(1)[:, self._classes].sum(1)
        cxcywh = self._model.bbox_predictor(states).sigmoid().numpy() * (image.shape[1::-1] * 2)
        return _apply_nms(make_boxes(cxcywh[:, :2], cxcywh[:, 2:]), scores.numpy())


def detect_blobs(image: np.ndarray, _: np.ndarray | None) -> BoxesAndScores:
    """Difference of Gaussians at two scales, divided by the mean response in a surrounding ring."""
    luma = LumaConverter()(image).astype(np.float32)
    fine, middle, coarse = (cv2.GaussianBlur(luma, None, sigma) for sigma in (1, 2.5, 6))
    response = np.maximum(cv2.absdiff(fine, middle), cv2.absdiff(middle, coarse))
    ring_sum = cv2.blur(response, (71, 71)) * 71**2 - cv2.blur(response, (25, 25)) * 25**2
    ratio = response / (ring_sum / (71**2 - 25**2) + 0.5)
    y, x = np.nonzero((ratio >= cv2.dilate(ratio, np.ones((25, 25)))) & (ratio > 1))
    scores = ratio[y, x] / (ratio[y, x] + 10)
    return _apply_nms(make_boxes(np.column_stack([x, y]) + 0.5, np.full((len(x), 2), 8)), scores)
