"""Session indicators: named statistics computed from a session's verdicts."""
