"""Raters' labels on repetitions, and their agreement."""
