"""The format of a results directory, and the safe replacement of any command's output."""
