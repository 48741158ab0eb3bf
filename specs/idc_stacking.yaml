# yaml-language-server: $schema=bcbench.schema.json
# "Computer Aided Breast Cancer Detection Using Ensembling of Texture and Statistical Image Features".
# docs/papers/idc.md gives the method, and the deviations from the paper.
datasets:
  idc: {source: idc}

protocols:
  strict: {split: 5x2, inner: 2}                                # by patient
  published: {split: 5x2, inner: 2, group: none, tune: false}   # by patch, as in the paper

extractors:
  sift: {words: 256}
  surf: {words: 256}
  orb: {words: 256}
  haralick: {}

combinations:
  - each
  - [sift, surf]
  - [sift, orb]
  - [surf, orb]
  - [sift, surf, orb]
  - [sift, surf, orb, haralick]   # all 782 features

classifiers:
  xgboost: {}
  catboost: {}
  random_forest: {}
  extra_trees: {}
  adaboost: {}
  mlp: {hidden_layer_sizes: [100, 50, 20, 10]}

ensembles:
  stack:
    features: sift+surf+orb+haralick
    meta: [xgboost, catboost, random_forest, extra_trees, adaboost, mlp]
    keep: 4
  best: {features: sift+surf+orb+haralick}

tuning: {trials: 8, max_rows: 2000}

report:
  primary:
    - [{features: sift+surf+orb+haralick, model: stack/catboost}, {model: catboost}]
  learning_curve:
    rows: {protocol: strict, features: sift+surf+orb+haralick, model: catboost}
  published:
    - {row: stack/catboost, metric: accuracy, value: 92.55%, source: "IDC paper, abstract", note: 0.922 in its Table 1}
    - {row: stack/catboost, metric: precision, value: 0.931, source: "IDC paper, Table 1"}
    - {row: stack/catboost, metric: recall, value: 0.887, source: "IDC paper, Table 1"}
    - {row: stack/catboost, metric: f1, value: 0.908, source: "IDC paper, Table 1"}
    - {row: stack/xgboost, metric: accuracy, value: 0.882, source: "IDC paper, Table 1"}
    - {row: stack/random_forest, metric: accuracy, value: 0.871, source: "IDC paper, Table 1"}
    - {row: stack/extra_trees, metric: accuracy, value: 0.897, source: "IDC paper, Table 1"}
    - {row: stack/adaboost, metric: accuracy, value: 0.879, source: "IDC paper, Table 1"}
    - {row: stack/mlp, metric: accuracy, value: 0.894, source: "IDC paper, Table 1"}
    - {row: {features: sift, model: catboost}, metric: accuracy, value: 0.870, source: "IDC paper, Table 3"}
    - {row: {features: surf, model: catboost}, metric: accuracy, value: 0.860, source: "IDC paper, Table 3"}
    - {row: {features: orb, model: catboost}, metric: accuracy, value: 0.862, source: "IDC paper, Table 3"}
    - {row: {features: haralick, model: mlp}, metric: accuracy, value: 0.888, source: "IDC paper, Table 3"}
    - {row: {features: sift+surf, model: catboost}, metric: accuracy, value: 0.879, source: "IDC paper, Table 4"}
