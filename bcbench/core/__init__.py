"""The types and base classes that all other packages share. No module here imports a heavy library."""
