"""The coordinator: source training, RAP aggregation and the relay of the head."""
