# The defaults for STDnet: small crops and few regions. On a CPU this is only a start.
model: stdnet-c2
steps: 3000
batch_size: 2
crop: 192
regions: 4
proposals: 64
samples: 16
optimiser: adamw
learning_rate: 0.0002
weight_decay: 0.01
