"""Adverse events: their API, and their section of the patient's page."""
