"""The time that reporting takes as the leaderboard grows: python -m tests.speed.report"""

import tempfile
import time
from pathlib import Path

from bcbench.report.build import analyse_results, write_report
from tests.report.synthetic_results import write_results_directory

# The counts of feature sets, of models, of patients, and of samples per patient.
WARM_UP_CASE = (1, 2, 569, 1)
CASES = {
    "10 experiments of 569 samples": (1, 10, 569, 1),
    "500 experiments of 569 samples": (25, 20, 569, 1),
    "54 experiments of 13,020 patches from 140 patients": (9, 6, 140, 93),
}


def measure_report(feature_set_count, model_count, patient_count, samples_per_patient):
    """Return the CPU seconds of the analysis, and of rendering."""
    skills = {f"m{index}": 1 + index / 20 for index in range(model_count)}
    features = [f"f{index}" for index in range(feature_set_count)]
    with tempfile.TemporaryDirectory() as directory:
        results = write_results_directory(
            Path(directory), skills, features=features, patients=patient_count, size=samples_per_patient
        )
        start_time = time.process_time()
        analysis = analyse_results(results)
        analysis_end_time = time.process_time()
        write_report(analysis)
        return analysis_end_time - start_time, time.process_time() - analysis_end_time


def main():
    measure_report(*WARM_UP_CASE)
    durations = {name: measure_report(*case) for name, case in CASES.items()}
    first_total = sum(next(iter(durations.values())))
    for name, (analysis_seconds, render_seconds) in durations.items():
        ratio = (analysis_seconds + render_seconds) / first_total
        print(
            f"{name}: {analysis_seconds:.1f} s to analyse, {render_seconds:.1f} s to draw; {ratio:.1f} times the first"
        )


if __name__ == "__main__":
    main()
