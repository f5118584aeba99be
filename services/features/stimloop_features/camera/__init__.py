"""Calibrates the camera from the person that it sees."""
