"""The operations that steps run, and the fold data and inputs that they read from the store."""
