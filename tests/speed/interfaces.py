"""Every command, and its Python call, as a whole process, on a table and on one ten times as long."""

import json
import sys

from tests.speed.measure import BCBENCH, Speedup, make_clinic_table, time_command

SPEC = {
    "datasets": {"clinic": {"source": "table", "path": "clinic.csv", "label": "outcome"}},
    "protocols": {"strict": {"split": {"folds": 5}}},
    "classifiers": ["logistic", "naive_bayes", "lightgbm"],
    "ensembles": ["vote", "stack"],
    "tuning": {"trials": 4},
}
# Each command, with its Python equivalent if it has one. A later one may read the output of an earlier one.
COMMANDS = [
    ("init clinic.csv --label outcome --out new.yaml", None),
    ("data check clinic.csv", None),
    ("check study.yaml", "check('study.yaml')"),
    ("plan study.yaml", "plan('study.yaml')"),
    ("run study.yaml --out out", "run('study.yaml', out='out')"),
    ("run study.yaml --out out", "run('study.yaml', out='out')"),
    ("leaderboard out", "load('out').leaderboard"),
    ("latex out", "load('out').latex()"),
    ("report out", None),
    ("run study.yaml --out other --only model=logistic", None),
    ("compare out other", None),
    ("export out --model stack/logistic --out model", "export_model('out', 'model', model='stack/logistic')"),
    ("predict model clinic.csv --out p.csv", "load_model('model').predict('clinic.csv')"),
    ("explain out --model lightgbm", "explain_model('out', model='lightgbm')"),
    ("components", None),
    ("store gc", None),
]


def measure_interfaces(directory):
    for row_count in (2000, 20_000):
        command_directory = _prepare_study(directory / f"command-{row_count}", row_count)
        call_directory = _prepare_study(directory / f"call-{row_count}", row_count)
        for command, call in COMMANDS:
            command_seconds = time_command([BCBENCH, *command.split()], command_directory)
            call_seconds = None
            if call is not None:
                call_seconds = time_command([sys.executable, "-c", f"import bcbench; bcbench.{call}"], call_directory)
            yield Speedup(f"`{command}`, {row_count:,} rows", command_seconds, "from Python", call_seconds)


def _prepare_study(directory, row_count):
    directory.mkdir()
    make_clinic_table(row_count, 20).to_csv(directory / "clinic.csv", index=False)
    (directory / "study.yaml").write_text(json.dumps(SPEC))
    return directory
