"""Converts YAML to a validated spec. Each error names the file and the line."""
