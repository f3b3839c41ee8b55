"""The benchmark of classes that the source lacks."""
