"""`locum site`: a hospital's commands."""
