"""The output directory of a comparison."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from bcbench.core.errors import BcbenchError
from bcbench.report.analysis.rank_comparison import RankComparison
from bcbench.report.csv_io import write_csv
from bcbench.results.directory import RUN_FILE
from bcbench.results.ownership import CommandOutput, check_output_directory
from bcbench.results.staging import commit_files, open_staging_directory


@contextmanager
def stage_comparison(output_directory: Path, force: bool) -> Iterator[Path]:
    """Yield a staging directory, whose files then replace those of the previous comparison, and no others."""
    check_output_directory(output_directory)
    if (output_directory / RUN_FILE).exists():
        raise BcbenchError(f"{output_directory}: this directory holds a run's results. Give --out another directory.")
    with open_staging_directory(output_directory) as staging_directory:
        yield staging_directory
        commit_files(staging_directory, CommandOutput(output_directory, "compare", force))


def write_ranks(comparisons: Sequence[RankComparison], directory: Path) -> None:
    rows = [
        (label, rank, comparison.block_noun, key.dataset, key.protocol, key.level)
        for comparison in comparisons
        for rank, label, key in sorted(zip(comparison.ranks.mean, comparison.labels, comparison.keys, strict=True))
    ]
    frame = pd.DataFrame(rows, columns=["model", "mean_rank", "over", "dataset", "protocol", "level"])
    if not any(frame["protocol"]):  # the ranks are from a table of scores
        frame = frame[["model", "mean_rank"]]
    write_csv(frame, directory / "ranks.csv")
