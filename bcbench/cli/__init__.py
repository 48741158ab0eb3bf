"""The command line. It calls the Python API, and prints with rich."""
