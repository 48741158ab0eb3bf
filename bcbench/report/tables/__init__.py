"""Builds each kind of table from the analysis of a run."""
