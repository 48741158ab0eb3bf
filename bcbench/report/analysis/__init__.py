"""The numbers of a report: scores, intervals, paired tests, ranks and verdicts."""
