"""What a site remembers: its labels, its models and its ledger, in one SQLite file."""
