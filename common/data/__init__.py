"""Images, label tables and splits. No torch."""
