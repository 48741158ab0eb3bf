# yaml-language-server: $schema=bcbench.schema.json
# The strongest recipe found for BreakHis that a laptop can run. See docs/recipes.md. Needs the `deep` extra.
datasets:
  breakhis: {source: breakhis}   # all magnifications, pooled

protocols:
  strict: {split: {folds: 5, repeats: 3}, inner: 5}   # by case

extractors:
  dinov2_stages: {kind: backbone, model: dinov2, size: [336, 224], stages: [6, 8, 10, 12]}
  efficientnet_stages: {kind: backbone, model: efficientnet_b0.ra_in1k, size: [448, 294], stages: [3, 4, 5], pool: [mean, std]}
  convnext_stages: {kind: backbone, model: convnext_tiny.fb_in22k, size: [352, 224], stages: [2, 3], pool: [mean, std]}
  # `logistic` standardises these components, which whitens the features, so the largest do not dominate.
  dinov2: {kind: pca, of: dinov2_stages, components: 200}
  efficientnet: {kind: pca, of: efficientnet_stages, components: 200}
  convnext: {kind: pca, of: convnext_stages, components: 200}

combinations: [dinov2, efficientnet, convnext]

classifiers:
  logistic: {C: 0.03}

ensembles:
  vote: {across: features, rule: {each: [mean, product]}}
  best: {across: features}

tuning: {trials: 0}

report:
  published:
    - {row: best, metric: accuracy, value: 0.9992, source: 'Clement et al. 2022, Table 11', note: its own method; split by image}
