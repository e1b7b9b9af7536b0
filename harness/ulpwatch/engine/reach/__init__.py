"""Sees which of the project's code runs in an engine, and which files it reads."""
