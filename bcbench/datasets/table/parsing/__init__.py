"""Parses a file into a grid of cells, and locates the table in that grid. No column has a meaning yet."""
