"""Simulated moving-camera scenes with exact labels."""
