# Section 3.3, with Faster R-CNN's values where it gives none: one whole frame a step, on a GPU.
# For its COCO subset (5.4), add --extra-small --shorter-side 600 --region 64 --rcn-samples 128.
model: stdnet-c3
steps: 70000
batch_size: 1
crop: 0
turns: 0
regions: 200
proposals: 2000
samples: 128
optimiser: sgd
learning_rate: 0.001
warm_up: 500
weight_decay: 0.0001
