# The defaults for TinyDet: crops at the frames' own resolution, within reach of a CPU.
model: tinydet-m
steps: 4000
batch_size: 8
crop: 256
proposals: 96
samples: 48
learning_rate: 0.002
