"""`locum bench speed`. Each part times a pair in one run, and gives their ratio."""
