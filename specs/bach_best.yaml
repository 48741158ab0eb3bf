# yaml-language-server: $schema=bcbench.schema.json
# The strongest recipe found for BACH that a laptop can run. See docs/recipes.md. Needs the `deep` extra.
metric: accuracy

datasets:
  bach: {source: bach}         # split by image: BACH publishes no complete list of patients

protocols:
  strict: {split: {folds: 10}, inner: 10}

extractors:
  dino_stages: {kind: backbone, model: vit_small_patch16_224.dino, size: 448, stages: [4, 6, 8, 10, 12], pool: [own, mean, std]}
  dinov2_stages: {kind: backbone, model: dinov2, size: 448, stages: [4, 6, 8, 10, 12], pool: [own, mean, std]}
  # `logistic` standardises these components, which whitens the features, so the largest do not dominate.
  dino: {kind: pca, of: dino_stages, components: 128}
  dinov2: {kind: pca, of: dinov2_stages, components: 128}

combinations: [dino, dinov2]

classifiers:
  logistic: {C: 0.1}

ensembles:
  vote: {across: features, rule: {each: [mean, product]}}
  best: {across: features}

tuning: {trials: 0}

report:
  published:
    - {row: best, metric: accuracy, value: 97.5%, source: "BACH paper, Table 6", note: its own method; one split}
