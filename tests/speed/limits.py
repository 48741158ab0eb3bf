"""Workloads that must finish within a fixed time."""

import json
import time
from dataclasses import dataclass

import pandas as pd

import bcbench
from bcbench.engine.graph import Graph, Operation
from bcbench.engine.scheduler import Scheduler
from bcbench.engine.store import Entry, Key, Store
from bcbench.engine.workers import open_local_executor
from tests.speed.measure import BCBENCH, ROOT, TimeLimit, get_dataset_directory, time_command, time_study

QUICKSTART_SPEC = ROOT / "specs/quickstart.yaml"
STACKING_SPEC = ROOT / "specs/idc_stacking.yaml"
STEP_COUNT = 3000


def measure_commands(directory):
    (directory / "bad.yaml").write_text("datasets: {wdbc: {source: wdbc}}\nclassifiers: {xgboost: {max_dept: 3}}\n")
    help_seconds = min(time_command([BCBENCH, "--help"], directory) for _ in range(3))
    yield TimeLimit("`--help`", help_seconds, 0.3, "best of 3")
    error_seconds = time_command([BCBENCH, "run", "bad.yaml"], directory, expected_status=2)
    yield TimeLimit("Refusing a misspelt setting", error_seconds, 2)
    yield TimeLimit("The quickstart", time_study(QUICKSTART_SPEC, directory), 30)
    yield TimeLimit("The quickstart, fully stored", time_study(QUICKSTART_SPEC, directory), 3)
    report_seconds = time_command([BCBENCH, "report", "run/out"], directory)
    yield TimeLimit("The quickstart's report, by `bcbench report`", report_seconds, 5)
    yield TimeLimit("`idc_stacking --demo`", time_study(STACKING_SPEC, directory, "--demo", name="demo"), 90)


def measure_stacking_study(directory):
    options = ["--data", f"idc={get_dataset_directory('idc')}"]
    seconds = time_study(STACKING_SPEC, directory, *options)
    leaderboard = pd.read_csv(directory / "run/out/leaderboard.csv").query("protocol == 'strict'")
    is_stack = leaderboard["model"].str.startswith("stack/")
    has_stack_features = leaderboard["features"].isin(leaderboard["features"][is_stack])
    is_member = ~is_stack & (leaderboard["model"] != "best") & has_stack_features
    auc = leaderboard["auc"]
    note = f"strict AUC: best stack {auc[is_stack].max():.4f}, best member {auc[is_member].max():.4f}"
    yield TimeLimit("`specs/idc_stacking.yaml` on the sample", seconds, 1800, note)
    yield TimeLimit("The same, fully stored", time_study(STACKING_SPEC, directory, *options), 3)


@dataclass(frozen=True)
class CopyEntry(Operation):
    """An operation that does almost no work. `index` gives each step a distinct key."""

    index: int
    source_key: Key

    def run(self, store: Store, scratch_directory):
        return Entry(store.read(self.source_key).arrays)


def measure_engine(directory):
    yield _measure_planning(directory)
    yield _measure_step_overhead(directory)


def _measure_planning(directory):
    spec = {
        "datasets": {"wdbc": {"source": "wdbc"}},
        "protocols": {"many": {"split": {"folds": 10, "repeats": 10}}},
        "classifiers": {"logistic": {"C": {"each": list(range(1, 501))}}, "svm": {"C": {"each": list(range(1, 501))}}},
    }
    (directory / "many.yaml").write_text(json.dumps(spec))
    seconds = time_command([BCBENCH, "plan", "many.yaml"], directory)
    step_count = len(bcbench.plan(spec, store=directory).plan.list_steps())
    return TimeLimit(f"Planning {step_count:,} steps", seconds, 5)


def _measure_step_overhead(directory):
    graph = Graph()
    store = Store(directory / "store")
    input_key = graph.add_input(Entry())
    store.write(input_key, graph.inputs[input_key])
    keys = [graph.add_step(CopyEntry(index, input_key), label="copy") for index in range(STEP_COUNT + 1)]
    warm_up_step, *timed_steps = (graph.steps[key] for key in keys)
    with open_local_executor(1) as executor:
        scheduler = Scheduler(store, executor, lambda progress: None)
        scheduler.run([warm_up_step])
        start_time = time.perf_counter()
        scheduler.run(timed_steps)
        seconds = time.perf_counter() - start_time
    assert len(scheduler.executed_keys) == len(keys), scheduler.failures
    note = f"{STEP_COUNT:,} empty steps on one worker"
    return TimeLimit("The engine's cost for a step", seconds / STEP_COUNT, 0.002, note)
