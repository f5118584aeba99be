"""Cohort statistics on a table, and the model search that score training also uses."""
