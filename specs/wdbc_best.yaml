# yaml-language-server: $schema=bcbench.schema.json
# The strongest recipe found for WDBC: smooth, regularised models of the 30 raw features. See docs/recipes.md.
metric: accuracy

datasets:
  wdbc: {source: wdbc}

protocols:
  strict: {split: {folds: 10, repeats: 3}, inner: 5}

# Not tuned: with only about a dozen misclassified samples, a search would mostly fit noise.
classifiers:
  logistic: {C: 0.5}
  svm: {kernel: rbf, C: 3.0, gamma: 0.02}

ensembles:
  vote: {}
  best: {}

tuning: {trials: 0}

report:
  published:
    - {row: best, metric: accuracy, value: 1.000, source: 'Umer et al. 2022, Table 5', note: its own method; one 70:30 split}
