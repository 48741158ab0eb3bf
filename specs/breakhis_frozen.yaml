# yaml-language-server: $schema=bcbench.schema.json
# A laptop version of specs/breakhis_bodmcf.yaml: the paper's three networks, frozen.
# docs/papers/breakhis.md has the method and the results. Needs the `deep` extra.
name: breakhis_frozen
level: group                   # score patients as well as images

datasets:
  breakhis: {source: breakhis, group_label: majority}   # all magnifications, pooled

protocols:
  published: {split: {holdout: 0.3, repeats: 5}, inner: 3, group: none, tune: false}   # the paper's 70:30, by image
  strict: {split: {folds: 5, repeats: 2}, inner: 3}                                    # by case

extractors:
  resnet50: {kind: backbone, model: resnet50.a1_in1k}
  efficientnet: {kind: backbone, model: efficientnet_b0.ra_in1k}
  inception: {kind: backbone, model: inception_v3.tv_in1k}
  # Not in the paper: a larger input, and the mean and standard deviation of every stage's channels.
  stages: {kind: backbone, model: efficientnet_b0.ra_in1k, size: [448, 294], stages: all, pool: [mean, std], gradcam: true}

combinations: [each, [resnet50, efficientnet, inception]]

classifiers:
  svm: {kernel: linear}
  logistic: {}
  knn: {}
  naive_bayes: {}

ensembles:
  best: {across: features}

tuning: {trials: 10}

report:
  primary:                     # the paper's claim that three networks beat the best single network
    - [{features: resnet50+efficientnet+inception, model: svm}, {features: resnet50}]
  published:
    - row: {features: resnet50+efficientnet+inception, model: svm}
      metric: accuracy
      value: 0.9992
      source: Clement et al. 2022, Table 11
      note: with fine-tuned networks
