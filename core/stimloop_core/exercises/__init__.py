"""Exercise files: their schema, the valid signal and measure names, and the built-in library."""
