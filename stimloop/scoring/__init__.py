"""Trains models on therapists' scores from 0 to 3, as the Holobalance study did."""
