"""Training of the verifier: candidate mining, sample synthesis and the training loop."""
