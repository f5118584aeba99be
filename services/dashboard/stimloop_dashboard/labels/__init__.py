"""Raters' labels of repetitions."""
