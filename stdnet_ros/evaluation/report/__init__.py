"""The output files of an evaluation."""
