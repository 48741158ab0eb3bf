"""Assembles text, tables and figures into the sections of a document."""
