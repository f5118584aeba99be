"""A patient's progression through the levels of their exercises."""
