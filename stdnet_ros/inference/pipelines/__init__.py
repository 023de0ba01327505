"""The processing before, between and after a model's stages, shared by all backends."""
