"""Trains repetition judges on labelled recordings and measures them on held-out people."""
