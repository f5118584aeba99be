"""Statistics for session and progress reports."""
