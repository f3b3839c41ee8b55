"""`locum server`: the coordinator's commands."""
