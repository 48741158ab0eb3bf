"""A user's own images: in a directory for each class, or listed in a table."""
