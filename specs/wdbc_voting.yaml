# yaml-language-server: $schema=bcbench.schema.json
# Umer et al. 2022, "Breast Cancer Detection Using Convoluted Features and Ensemble Machine Learning Algorithm".
# docs/papers/wdbc.md has the method, and the deviations from the paper. Needs the `deep` extra.
name: wdbc_voting
metric: accuracy

datasets:
  wdbc: {source: wdbc}

protocols:
  published: {split: {holdout: 0.3}, inner: {holdout: 0.2}, group: none, tune: false}   # the paper's 70:30
  tenfold: {split: {folds: 10}, inner: {holdout: 0.2}, group: none, tune: false}        # its Table 6
  strict: {split: 5x2, inner: 3}

extractors:
  raw: {}
  convolved: {vocabulary: 20000, embedding: 300, filters: 500, kernel: 2, pool: 2}

classifiers: [logistic, sgd, gradient_boosting, naive_bayes, extra_trees, random_forest, knn, svm, decision_tree]

ensembles:
  vote: {members: [logistic, sgd], rule: mean}
  best: {across: features}     # not in the paper: nested model selection

tuning: {trials: 5}

report:
  primary:                     # the paper's two claims: convolved features beat raw ones, and the vote beats `logistic`
    - [{features: convolved, model: vote}, {features: raw}]
    - [{features: convolved, model: vote}, {model: logistic}]
  published:
    - {row: &proposed {features: convolved, model: vote}, metric: accuracy, value: 1.000, source: 'Umer et al. 2022, Table 5'}
    - {row: {features: convolved, model: gradient_boosting}, metric: accuracy, value: 0.951, source: 'Umer et al. 2022, Table 5'}
    - {row: {features: convolved, model: naive_bayes}, metric: accuracy, value: 0.965, source: 'Umer et al. 2022, Table 5'}
    - {row: {features: convolved, model: extra_trees}, metric: accuracy, value: 0.965, source: 'Umer et al. 2022, Table 5'}
    - {row: {features: convolved, model: logistic}, metric: accuracy, value: 0.991, source: 'Umer et al. 2022, Table 5'}
    - {row: {features: convolved, model: sgd}, metric: accuracy, value: 0.986, source: 'Umer et al. 2022, Table 5'}
    - {row: {features: convolved, model: random_forest}, metric: accuracy, value: 0.951, source: 'Umer et al. 2022, Table 5'}
    - {row: {features: convolved, model: knn}, metric: accuracy, value: 0.972, source: 'Umer et al. 2022, Table 5'}
    - {row: {features: convolved, model: svm}, metric: accuracy, value: 0.979, source: 'Umer et al. 2022, Table 5'}
    - {row: {features: convolved, model: decision_tree}, metric: accuracy, value: 0.943, source: 'Umer et al. 2022, Table 5'}
    - {row: {features: raw, model: vote}, metric: accuracy, value: 0.772, source: 'Umer et al. 2022, Table 4'}
    - {row: {features: raw, model: gradient_boosting}, metric: accuracy, value: 0.745, source: 'Umer et al. 2022, Table 4'}
    - {row: {features: raw, model: naive_bayes}, metric: accuracy, value: 0.756, source: 'Umer et al. 2022, Table 4'}
    - {row: {features: raw, model: extra_trees}, metric: accuracy, value: 0.759, source: 'Umer et al. 2022, Table 4'}
    - {row: {features: raw, model: logistic}, metric: accuracy, value: 0.769, source: 'Umer et al. 2022, Table 4'}
    - {row: {features: raw, model: sgd}, metric: accuracy, value: 0.761, source: 'Umer et al. 2022, Table 4'}
    - {row: {features: raw, model: random_forest}, metric: accuracy, value: 0.743, source: 'Umer et al. 2022, Table 4'}
    - {row: {features: raw, model: knn}, metric: accuracy, value: 0.751, source: 'Umer et al. 2022, Table 4'}
    - {row: {features: raw, model: svm}, metric: accuracy, value: 0.767, source: 'Umer et al. 2022, Table 4'}
    - {row: {features: raw, model: decision_tree}, metric: accuracy, value: 0.739, source: 'Umer et al. 2022, Table 4'}
    - {row: *proposed, metric: accuracy, value: 0.9989, source: 'Umer et al. 2022, Table 6', note: 10-fold}
    - {row: *proposed, metric: precision, value: 0.9989, source: 'Umer et al. 2022, Table 6', note: 10-fold}
    - {row: *proposed, metric: recall, value: 0.9992, source: 'Umer et al. 2022, Table 6', note: 10-fold}
    - {row: *proposed, metric: f1, value: 0.9990, source: 'Umer et al. 2022, Table 6', note: 10-fold}
