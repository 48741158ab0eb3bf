# yaml-language-server: $schema=bcbench.schema.json
# The strongest recipe found for IDC, split by patient. See docs/recipes.md. Needs the `deep` extra.
datasets:
  idc: {source: idc}

protocols:
  strict: {split: {folds: 5}, inner: 3}

extractors:
  colour: {}
  lbp: {spaces: [he]}
  glcm: {}
  stages: {kind: backbone, model: efficientnet_b0.ra_in1k, size: 64, stages: [1, 2, 3, 4], pool: [mean, std]}

combinations:
  - [colour, lbp, glcm, stages]

# Only 28% of patches are positive, so every model fits its decision threshold on the inner predictions.
classifiers:
  logistic: {C: 0.01, threshold: balanced}
  lightgbm:
    n_estimators: 150
    learning_rate: 0.08
    num_leaves: 15
    colsample_bytree: 0.15
    feature_fraction_bynode: 1.0
    subsample: 0.8
    reg_lambda: 1.0
    max_bin: 31
    threshold: balanced
  mlp: {hidden_layer_sizes: [64], alpha: 2.0, learning_rate_init: 0.001, max_iter: 6, threshold: balanced}

ensembles:
  vote: {threshold: balanced}
  smoothed: {kind: vote, context: true, threshold: balanced}
  best: {threshold: balanced}

tuning: {trials: 0}

report:
  primary:                     # the effect of smoothing over neighbouring patches
    - [smoothed, vote]
  published:
    - {row: best, metric: accuracy, value: 92.55%, source: "IDC paper, abstract", note: its own method; split by patch}
