"""The shipped BACH specs on the real images. They download pretrained weights."""

from pathlib import Path

import bcbench

SPECS = Path(__file__).parents[2] / "specs"
NETWORKS = ("vgg16", "vgg19", "inception_resnet")


def run_spec(spec, real_data, directory, **options):
    paths = {"data": {"bach": real_data / "bach"}, "out": directory / "out", "store": directory / "store"}
    return bcbench.run(SPECS / spec, jobs=1, **paths, **options)


def test_the_fine_tuned_path_learns_at_reduced_size(real_data, tmp_path):
    reduced_settings = ["fraction=0.6", "preprocess.resize=[896, 672]", "preprocess.tiles=448"]
    results = run_spec(
        "bach_multistage.yaml",
        real_data,
        tmp_path,
        protocol="published",
        only=["dataset=bach", "features=" + ",".join([*NETWORKS, "+".join(NETWORKS)])],
        # Not every model mirror has VGG19, so another of the paper's candidates replaces it.
        set=["extractors.vgg19.model=resnet50.a1_in1k"]
        + [f"datasets.bach.{setting}" for setting in reduced_settings]
        + [f"extractors.{name}.{setting}" for name in NETWORKS for setting in ("size=80", "finetune.epochs=2")],
    )
    leaderboard = results.leaderboard
    assert set(leaderboard.status) == {"ok"}
    assert set(leaderboard[leaderboard.model == "svm"].n_features) == {3 * 512}
    assert leaderboard[(leaderboard.model == "vote/mean") & (leaderboard.level == "tile")].auc.item() > 0.65


def test_the_frozen_spec_classifies_images_better_than_tiles(real_data, tmp_path):
    leaderboard = run_spec("bach_frozen.yaml", real_data, tmp_path).leaderboard
    assert set(leaderboard.status) == {"ok"}
    best_accuracy = leaderboard[leaderboard.dataset == "bach"].groupby("level").accuracy.max()
    assert best_accuracy["sample"] >= 0.75
    assert best_accuracy["sample"] > best_accuracy["tile"]
