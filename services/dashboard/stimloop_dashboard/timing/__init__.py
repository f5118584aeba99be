"""A session's latency, by pipeline stage."""
