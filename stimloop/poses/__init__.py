"""Readers and writers of pose file formats."""
