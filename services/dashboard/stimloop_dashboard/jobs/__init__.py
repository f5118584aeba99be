"""Background jobs that run the `stimloop` command: training and video analysis."""
