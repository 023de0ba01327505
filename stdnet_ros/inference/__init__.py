"""Detection: frame alignment, network execution and post-processing. Does not import torch."""
