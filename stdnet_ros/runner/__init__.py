"""Offline runs of the detector and tracker."""
