"""The exercise library, and each patient's progression through the levels."""
