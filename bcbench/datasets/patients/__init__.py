"""Finds the patient of each sample, by one rule for tables, tables of images and file names.

`selection` chooses among the id columns and the `patterns` inside them, `groups` applies that choice, and `screen`
checks afterwards that no other column behaves like a patient id.
"""
