"""Tracks one person across frames, and estimates their visibility."""
