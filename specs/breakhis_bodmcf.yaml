# yaml-language-server: $schema=bcbench.schema.json
# Clement et al. 2022, "Breast Cancer Tumor Classification Using a Bag of Deep Multi-Resolution Convolutional Features".
# docs/papers/breakhis.md has the method, and the deviations from the paper. Needs the `deep` extra and a
# GPU: see `bcbench plan`. specs/breakhis_frozen.yaml uses frozen networks, and runs on a laptop.
name: breakhis_bodmcf
metric: accuracy
level: group                   # score patients as well as images

datasets:
  pooled: {source: breakhis, group_label: majority}
  magnification: {source: breakhis, group_label: majority, each: magnification}

# The inner split is a single holdout, because every network is fine-tuned again for each inner fold.
protocols:
  published: {split: {holdout: 0.3}, inner: {holdout: 0.2}, group: none, tune: false}   # the paper's 70:30
  tenfold: {split: {folds: 10}, inner: {holdout: 0.2}, group: none, tune: false}        # its cross-validation
  strict: {split: {folds: 5}, inner: {holdout: 0.25}}                                   # by case

extractors:
  resnet18: {kind: backbone, model: resnet18.tv_in1k}
  resnet50: {kind: backbone, model: resnet50.tv_in1k}
  efficientnet: {kind: backbone, model: efficientnet_b0.ra_in1k}
  inception: {kind: backbone, model: inception_v3.tv_in1k}
  inception_resnet: {kind: backbone, model: inception_resnet_v2.tf_in1k}
  densenet: {kind: backbone, model: densenet201.tv_in1k}
  squeezenet: {kind: backbone, model: 'torchvision:squeezenet1_1'}
  shufflenet: {kind: backbone, model: 'torchvision:shufflenet_v2_x1_0'}

  resnet18_tuned:
    kind: backbone
    model: resnet18.tv_in1k
    finetune: &training        # Table 6
      layers: all
      optimizer: sgd
      learning_rate: 0.00125
      schedule: step
      drop_factor: 0.1
      drop_every: 20
      epochs: 30
      batch_size: 20
      augment: {brightness: 0.5}
      validation: 0.1          # used only for the validation curves
      patience: none           # the paper does not stop early
  resnet50_tuned: {kind: backbone, model: resnet50.tv_in1k, finetune: *training}
  efficientnet_tuned: {kind: backbone, model: efficientnet_b0.ra_in1k, finetune: *training}
  inception_tuned: {kind: backbone, model: inception_v3.tv_in1k, finetune: *training}
  inception_resnet_tuned: {kind: backbone, model: inception_resnet_v2.tf_in1k, finetune: *training}
  densenet_tuned: {kind: backbone, model: densenet201.tv_in1k, finetune: *training}
  squeezenet_tuned: {kind: backbone, model: 'torchvision:squeezenet1_1', finetune: *training}
  shufflenet_tuned: {kind: backbone, model: 'torchvision:shufflenet_v2_x1_0', finetune: *training}

# The paper names Inception-v3 as its third network, but its feature counts are InceptionResNetV2's. Both are run.
combinations:
  - each
  - {subsets: 2, of: [resnet50_tuned, efficientnet_tuned, inception_tuned]}
  - {subsets: 2, of: [resnet50_tuned, efficientnet_tuned, inception_resnet_tuned]}
  - &named resnet50_tuned+efficientnet_tuned+inception_tuned
  - &counted resnet50_tuned+efficientnet_tuned+inception_resnet_tuned

classifiers:
  svm: {kernel: linear}
  decision_tree: {}
  lda: {}
  gam: {}
  gradient_boosting: {}
  knn: {}
  naive_bayes: {}
  logistic: {}                 # a frozen network with a new softmax layer: Tables 7 and 9
  head: {}                     # a fine-tuned network's own predictions

ensembles:
  best: {members: [svm], across: features}

only:
  - {model: [svm, head, best]}
  - {model: logistic, features: [resnet18, resnet50, efficientnet, inception, inception_resnet, densenet, squeezenet, shufflenet]}
  - {dataset: pooled, features: [*named, *counted]}   # all seven classifiers: Table 13
exclude:
  - {dataset: magnification, protocol: tenfold}

tuning: {trials: 10}

demo:
  datasets.magnification.where: {magnification: [40X, 400X]}
  protocols.tenfold.split: {folds: 3}
  protocols.strict.split: {folds: 3}

report:
  primary:                     # the paper's claims: three networks beat the best single network, and fine-tuning helps
    - [{dataset: pooled, features: *named, model: svm}, {features: resnet50_tuned}]
    - [{dataset: pooled, features: resnet50_tuned, model: svm}, {features: resnet50}]
  published:
    - {row: {dataset: pooled, features: *named, model: svm}, metric: accuracy, value: 0.9992, source: 'Clement et al. 2022, Table 11'}
    - {row: {dataset: pooled, features: *counted, model: svm}, metric: accuracy, value: 0.9992, source: 'Clement et al. 2022, Table 11'}
    - {row: {dataset: pooled, features: *named, model: svm}, metric: balanced_accuracy, value: 0.9990, source: 'Clement et al. 2022, Table 11', note: called AUC there}
    - {row: {dataset: pooled, features: *named, model: svm}, metric: mcc, value: 0.9980, source: 'Clement et al. 2022, Table 11'}
    - {row: {dataset: pooled, features: resnet50_tuned+efficientnet_tuned, model: svm}, metric: accuracy, value: 0.9966, source: 'Clement et al. 2022, Table 11'}
    - {row: {dataset: pooled, features: efficientnet_tuned+inception_tuned, model: svm}, metric: accuracy, value: 0.9962, source: 'Clement et al. 2022, Table 11'}
    - {row: {dataset: pooled, features: resnet50_tuned+inception_tuned, model: svm}, metric: accuracy, value: 0.9979, source: 'Clement et al. 2022, Table 11'}
    - {row: {dataset: pooled, features: *named, model: decision_tree}, metric: accuracy, value: 0.9660, source: 'Clement et al. 2022, Table 13'}
    - {row: {dataset: pooled, features: *named, model: lda}, metric: accuracy, value: 0.9900, source: 'Clement et al. 2022, Table 13'}
    - {row: {dataset: pooled, features: *named, model: gam}, metric: accuracy, value: 0.9660, source: 'Clement et al. 2022, Table 13'}
    - {row: {dataset: pooled, features: *named, model: gradient_boosting}, metric: accuracy, value: 0.9870, source: 'Clement et al. 2022, Table 13'}
    - {row: {dataset: pooled, features: *named, model: knn}, metric: accuracy, value: 0.9800, source: 'Clement et al. 2022, Table 13'}
    - {row: {dataset: pooled, features: *named, model: naive_bayes}, metric: accuracy, value: 0.9730, source: 'Clement et al. 2022, Table 13'}
    - {row: {dataset: pooled, features: resnet18_tuned, model: svm}, metric: accuracy, value: 0.9777, source: 'Clement et al. 2022, Table 10'}
    - {row: {dataset: pooled, features: resnet50_tuned, model: svm}, metric: accuracy, value: 0.9899, source: 'Clement et al. 2022, Table 10'}
    - {row: {dataset: pooled, features: efficientnet_tuned, model: svm}, metric: accuracy, value: 0.9836, source: 'Clement et al. 2022, Table 10'}
    - {row: {dataset: pooled, features: inception_tuned, model: svm}, metric: accuracy, value: 0.9836, source: 'Clement et al. 2022, Table 10'}
    - {row: {dataset: pooled, features: inception_resnet_tuned, model: svm}, metric: accuracy, value: 0.9823, source: 'Clement et al. 2022, Table 10'}
    - {row: {dataset: pooled, features: densenet_tuned, model: svm}, metric: accuracy, value: 0.9815, source: 'Clement et al. 2022, Table 10'}
    - {row: {dataset: pooled, features: squeezenet_tuned, model: svm}, metric: accuracy, value: 0.9659, source: 'Clement et al. 2022, Table 10'}
    - {row: {dataset: pooled, features: shufflenet_tuned, model: svm}, metric: accuracy, value: 0.9794, source: 'Clement et al. 2022, Table 10'}
    - {row: {dataset: pooled, features: resnet18, model: logistic}, metric: accuracy, value: 0.8896, source: 'Clement et al. 2022, Table 9'}
    - {row: {dataset: pooled, features: resnet50, model: logistic}, metric: accuracy, value: 0.9048, source: 'Clement et al. 2022, Table 9'}
    - {row: {dataset: pooled, features: efficientnet, model: logistic}, metric: accuracy, value: 0.8281, source: 'Clement et al. 2022, Table 9'}
    - {row: {dataset: pooled, features: inception, model: logistic}, metric: accuracy, value: 0.8845, source: 'Clement et al. 2022, Table 9'}
    - {row: {dataset: pooled, features: inception_resnet, model: logistic}, metric: accuracy, value: 0.8609, source: 'Clement et al. 2022, Table 9'}
    - {row: {dataset: pooled, features: densenet, model: logistic}, metric: accuracy, value: 0.9166, source: 'Clement et al. 2022, Table 9'}
    - {row: {dataset: pooled, features: squeezenet, model: logistic}, metric: accuracy, value: 0.9460, source: 'Clement et al. 2022, Table 9'}
    - {row: {dataset: pooled, features: shufflenet, model: logistic}, metric: accuracy, value: 0.8643, source: 'Clement et al. 2022, Table 9'}
    # At each magnification, the most accurate fine-tuned network and the most accurate frozen one.
    - {row: {dataset: magnification/40X, features: densenet_tuned, model: svm}, metric: accuracy, value: 0.9615, source: 'Clement et al. 2022, Table 8'}
    - {row: {dataset: magnification/100X, features: resnet50_tuned, model: svm}, metric: accuracy, value: 0.9391, source: 'Clement et al. 2022, Table 8'}
    - {row: {dataset: magnification/200X, features: efficientnet_tuned, model: svm}, metric: accuracy, value: 0.9437, source: 'Clement et al. 2022, Table 8'}
    - {row: {dataset: magnification/400X, features: resnet50_tuned, model: svm}, metric: accuracy, value: 0.9176, source: 'Clement et al. 2022, Table 8'}
    - {row: {dataset: magnification/40X, features: resnet50, model: logistic}, metric: accuracy, value: 0.9381, source: 'Clement et al. 2022, Table 7'}
    - {row: {dataset: magnification/100X, features: squeezenet, model: logistic}, metric: accuracy, value: 0.9455, source: 'Clement et al. 2022, Table 7'}
    - {row: {dataset: magnification/200X, features: squeezenet, model: logistic}, metric: accuracy, value: 0.9205, source: 'Clement et al. 2022, Table 7'}
    - {row: {dataset: magnification/400X, features: squeezenet, model: logistic}, metric: accuracy, value: 0.9231, source: 'Clement et al. 2022, Table 7'}
