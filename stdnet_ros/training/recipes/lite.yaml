# The defaults for stdnet-lite.
model: stdnet-lite
minutes: 13
batch_size: 32
crop: 128
turns: 0.5
regions: 6
learning_rate: 0.005
min_score: 0.02
