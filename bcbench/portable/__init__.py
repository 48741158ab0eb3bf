"""Fitted models as plain arrays and the boosters' own formats, so that they load after a library upgrade."""
