"""The IDC study on the real patches, from an empty store. It takes about half an hour on two cores."""

from pathlib import Path

import bcbench

SPEC = Path(__file__).parents[2] / "specs/idc_stacking.yaml"


def test_the_stacking_study_reaches_its_scores_and_a_rerun_repeats_no_step(real_data, tmp_path):
    options = {"data": {"idc": real_data / "idc"}, "out": tmp_path / "out", "store": tmp_path / "store"}
    leaderboard = bcbench.run(SPEC, **options).leaderboard
    assert len(leaderboard) == 2 * (9 * 6 + 7)
    assert (leaderboard.status == "ok").all()
    joined = leaderboard.query("protocol == 'strict' and features == 'sift+surf+orb+haralick' and model != 'best'")
    is_stack = joined.model.str.startswith("stack/")
    stacks = joined[is_stack]
    members = joined[~is_stack]
    assert set(members.n_features) == {782}
    assert joined.auc.max() >= 0.84
    assert stacks.auc.max() >= members.auc.max() - 0.005
    assert bcbench.run(SPEC, **options).directory.run.steps_run == 0
