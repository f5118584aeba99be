"""Stored patients: prescriptions, programmes, scores and erasure."""
