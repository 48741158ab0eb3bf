"""Refits one experiment of a finished study, to save it as a model, to predict with it or to explain it."""
