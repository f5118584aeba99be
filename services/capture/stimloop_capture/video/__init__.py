"""Video input and output: cameras, network streams, browsers and files."""
