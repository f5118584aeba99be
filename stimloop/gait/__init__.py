"""Gait analysis of trunk sensor recordings. The entry point is `stimloop.analyze_gait`."""
