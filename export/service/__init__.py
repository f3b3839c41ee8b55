"""`locum serve`: the workstation's page, and the Open Inference Protocol."""
