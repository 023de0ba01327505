# The paper's schedule for COCO, for four processes: 240 epochs of 128 images a step.
# Scale steps to your data. For tinydet-l, add --shorter-side 512.
model: tinydet-m
steps: 221800
batch_size: 32
crop: 0
shorter_side: 320
turns: 0
anchors: paper
proposals: 2000
samples: 512
optimiser: sgd
learning_rate: 0.35
warm_up: 500
weight_decay: 0.00001
