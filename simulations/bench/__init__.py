"""`locum bench accuracy`: Locum beside floors, a ceiling, rival methods and its own ablations."""
