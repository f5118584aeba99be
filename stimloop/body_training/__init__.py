"""Trains the features service's body network on motion capture and simulated movement."""
