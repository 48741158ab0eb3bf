"""Reads a table, in three steps.

`parsing` and `cells` turn a file into named columns, and `columns` parses each as numbers, dates or categories.
`datasets.profile` describes a parsed column, and `datasets.roles` assigns its role. `assembly` builds the dataset.
"""
