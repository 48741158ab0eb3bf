"""Draws each kind of figure from the analysis of a run."""
