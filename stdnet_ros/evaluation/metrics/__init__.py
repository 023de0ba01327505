"""Detection, tracking and latency metrics."""
