"""The `locum` command.

A command is a function, whose signature gives its flags and whose docstring is its help. Heavy
imports stay inside the function, so that the help is instant.
"""
