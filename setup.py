"""Entry point for pip. The metadata is in pyproject.toml. colcon uses CMakeLists.txt."""

from setuptools import setup

setup()
