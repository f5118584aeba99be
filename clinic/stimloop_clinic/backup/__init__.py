"""Backup of a clinic's data to one file, and its restoration."""
