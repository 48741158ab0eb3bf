# yaml-language-server: $schema=bcbench.schema.json
# The BACH paper's classifiers and aggregations on a frozen DINOv2, which replaces its fine-tuned networks.
# It runs on a laptop. See docs/papers/bach.md. Needs the `deep` extra.
metric: accuracy

datasets:
  bach:
    source: bach
    preprocess: &tiles
      resize: [896, 672]    # at this size, a tile covers 512 pixels of the original image
      tiles: {size: 224}
      stain: macenko
  bach_two_class:
    source: bach
    labels: {cancer: [insitu, invasive], non_cancer: [normal, benign]}
    preprocess: *tiles

protocols:
  strict: {split: {folds: 5}, inner: 3}

extractors:
  dinov2: {kind: backbone, model: dinov2, size: 224, stages: [3, 6, 9, 12], pool: [mean, std]}
  dinov2_pca: {kind: pca, of: dinov2, components: 128}

combinations: [dinov2_pca]

classifiers: [knn, svm, random_forest, adaboost, xgboost]

ensembles:
  vote: {rule: {each: [mean, product, max]}}
  best: {}

aggregations:
  mean: {}
  max: {}
  majority: {}
  two_stage: {gate: [insitu, invasive]}

tuning: {trials: 0}

report:
  primary:
    - [{model: best, aggregation: two_stage}, {aggregation: mean}]
  published:
    - row: {dataset: bach, model: vote/mean, level: tile}
      metric: accuracy
      value: 82.5%
      source: BACH paper, Table 3
      note: with three fine-tuned networks
    - row: {dataset: bach, model: vote/mean, aggregation: two_stage}
      metric: accuracy
      value: 97.5%
      source: BACH paper, Table 6
      note: with three fine-tuned networks
    - row: {dataset: bach_two_class, model: vote/mean, aggregation: two_stage}
      metric: accuracy
      value: 98.6%
      source: BACH paper, Table 6
      note: with three fine-tuned networks
