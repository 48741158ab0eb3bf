"""Builds a report from a results directory alone. Each stage imports only earlier stages.

1. `analysis` computes scores, intervals, tests and verdicts, and reads them back from the CSV files.
2. `tables`, `figures` and `sections` arrange those numbers into the format-independent model in `document`.
3. `renderers` converts that model to HTML, LaTeX, Markdown and images.

`build` runs the stages for one study, `compare` for several, and `results` gives access to them from Python.
"""
