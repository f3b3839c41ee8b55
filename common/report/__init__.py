"""The results of a study, as data and as a page."""
