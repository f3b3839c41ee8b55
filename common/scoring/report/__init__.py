"""A report on one model, for a file, a notebook or the console. It needs no plotting library."""
