"""Dataset sources, image decoding and demo data."""
