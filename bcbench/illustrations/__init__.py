"""Galleries of images from the data. They are saved in the results directory, so that a report needs no data."""
