"""Copy a shipped spec's leaderboard and its claimed-against-reproduced table to results/reference/.

python tests/acceptance/reference.py wdbc_best            # runs the spec first
python tests/acceptance/reference.py results/wdbc_best    # takes a finished results directory
"""

import argparse
import shutil
import sys
from pathlib import Path

import bcbench
from bcbench.core.errors import BcbenchError

ROOT = Path(__file__).parents[2]
REFERENCE_FILES = ("leaderboard.csv", "tables/claims.tex")


def copy_reference_files(directory: Path, reference_root: Path) -> Path:
    """Copy `REFERENCE_FILES` from a results directory to `reference_root`/<study name>, and return that path."""
    results = bcbench.load(directory)
    if results.directory.run.demo:
        raise BcbenchError(f"{directory} is from generated data. Run the spec without --demo.")
    if (results.leaderboard.status != "ok").any():
        raise BcbenchError(f"{directory} has experiments that failed. See `reason` in its leaderboard.")
    destination = reference_root / results.directory.run.name
    for name in REFERENCE_FILES:
        (destination / name).unlink(missing_ok=True)
        if (directory / name).exists():  # a spec with no `report.published` has no claims
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(directory / name, destination / name)
    return destination


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="+", metavar="SPEC_OR_DIRECTORY")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--store", type=Path)
    arguments = parser.parse_args()
    for study in arguments.studies:
        directory = Path(study)
        spec = ROOT / "specs" / f"{study}.yaml"
        if not directory.is_dir():
            if not spec.is_file():
                raise BcbenchError(f"{study} is neither a results directory nor the name of a spec in specs/.")
            directory = bcbench.run(spec, jobs=arguments.jobs, store=arguments.store).path
        print(copy_reference_files(directory, ROOT / "results/reference"))


if __name__ == "__main__":
    try:
        main()
    except BcbenchError as error:
        sys.exit(str(error))
