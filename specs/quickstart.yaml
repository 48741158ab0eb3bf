# yaml-language-server: $schema=bcbench.schema.json
# A first study: real data that needs no download. Run it with `bcbench run specs/quickstart.yaml`.
datasets:
  wdbc: {source: wdbc}

protocols:
  strict: {split: 5x2, inner: 3}

classifiers: [logistic, svm, knn, lightgbm, majority]

ensembles:
  vote: {rule: mean}
  stack: {meta: logistic, keep: 3}
  best: {}  # nested model selection: an unbiased estimate for the best model

tuning: {trials: 10}
