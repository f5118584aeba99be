"""Estimates heading, posture and joint angles in three dimensions from 2D landmarks."""
