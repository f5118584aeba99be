"""Converts a source into timestamped, numbered samples. No pixels leave this service."""
