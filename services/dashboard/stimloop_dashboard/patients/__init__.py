"""Patients' details, prescriptions and session histories."""
