"""Resampling, intervals, paired tests and ranks: functions of arrays that do not depend on a task or on a metric."""
