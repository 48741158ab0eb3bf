# yaml-language-server: $schema=bcbench.schema.json
# "A Multi-Stage Approach to Breast Cancer Classification Using Histopathology Images". It needs a GPU and the
# full-size images. docs/papers/bach.md gives the method, and the deviations from the paper.
metric: accuracy

datasets:
  bach:
    source: bach
    preprocess: &tiles
      resize: [2048, 1536]               # the original size
      tiles: {size: 512, stride: 256}    # 35 tiles per image
      stain: macenko
      augment: {copies: 1, flips: true, rotate: 180, shift: 0.1}
  bach_two_class:
    source: bach
    labels: {cancer: [insitu, invasive], non_cancer: [normal, benign]}
    preprocess: *tiles

protocols:
  strict: {split: {folds: 5}, inner: {holdout: 0.25}}
  published: {split: {holdout: 0.2}, inner: {holdout: 0.1875}, group: none, tune: false}   # 65/15/20

extractors:
  vgg16: &tuned
    kind: backbone
    model: vgg16.tv_in1k
    size: 512
    finetune:
      layers: 4
      head: conv
      features: 512
      hidden: 64
      dropout: 0.4
      optimizer: adam
      betas: [0.8, 0.99]
      learning_rate: 1.0e-4    # at the paper's 0.008, training diverges
      schedule: decay
      weight_decay: 1.0e-4
      epochs: 60
      validation: 0.1875
      monitor: accuracy
      patience: 5
      min_delta: 0.001
  vgg19: {<<: *tuned, model: vgg19.tv_in1k}
  inception_resnet: {<<: *tuned, model: inception_resnet_v2.tf_in1k}
  xception: {<<: *tuned, model: legacy_xception.tf_in1k}
  resnet50: {<<: *tuned, model: resnet50.a1_in1k}

combinations: [each, [vgg16, vgg19, inception_resnet]]

classifiers: [head, knn, svm, random_forest, adaboost, xgboost]

ensembles:
  vote: {rule: {each: [mean, product, max]}, members: [knn, svm, random_forest, adaboost, xgboost]}
  best: {}

aggregations:
  two_stage: {gate: [insitu, invasive]}
  mean: {}
  max: {}
  majority: {}

only:
  - {dataset: bach, model: head}               # the five candidate networks
  - {features: vgg16+vgg19+inception_resnet}   # the three that the paper keeps

tuning: {trials: 8, max_rows: 4000}

report:
  primary:
    - [{model: vote/mean, aggregation: two_stage}, {aggregation: mean}]
  published:
    - {row: {dataset: bach, model: vote/mean, aggregation: two_stage}, metric: accuracy, value: 97.5%, source: "BACH paper, Table 6"}
    - row: {dataset: bach_two_class, model: vote/mean, aggregation: two_stage}
      metric: accuracy
      value: 98.6%
      source: BACH paper, Table 6
      note: no count of 80 test images gives this
    # Tile accuracy, which the paper measures on its validation images.
    - {row: {dataset: bach, model: vote/mean, level: tile}, metric: accuracy, value: 82.5%, source: "BACH paper, Table 3"}
    - {row: {dataset: bach, model: knn, level: tile}, metric: accuracy, value: 80.84%, source: "BACH paper, Table 3"}
    - {row: {dataset: bach, model: svm, level: tile}, metric: accuracy, value: 81.5%, source: "BACH paper, Table 3"}
    - {row: {dataset: bach, model: random_forest, level: tile}, metric: accuracy, value: 77.6%, source: "BACH paper, Table 3"}
    - {row: {dataset: bach, model: adaboost, level: tile}, metric: accuracy, value: 78.98%, source: "BACH paper, Table 3"}
    - {row: {dataset: bach, model: xgboost, level: tile}, metric: accuracy, value: 80%, source: "BACH paper, Table 3"}
    - {row: {features: vgg16, level: tile}, metric: accuracy, value: 81.5%, source: "BACH paper, Table 1"}
    - {row: {features: vgg19, level: tile}, metric: accuracy, value: 80%, source: "BACH paper, Table 1"}
    - {row: {features: inception_resnet, level: tile}, metric: accuracy, value: 79.5%, source: "BACH paper, Table 1"}
    - {row: {features: xception, level: tile}, metric: accuracy, value: 70%, source: "BACH paper, Table 1"}
    - {row: {features: resnet50, level: tile}, metric: accuracy, value: 72%, source: "BACH paper, Table 1"}
