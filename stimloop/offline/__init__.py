"""Runs recordings and stored sessions through the live pipeline's stages, in one process."""
