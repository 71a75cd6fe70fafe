"""Writes the API reference in docs/api/. Run `uv run --directory tests python -m support.api`.

`support.interface` decides what is shown. Types and docstrings are read from the source by Griffe, so the pages are the
same on every version of Python.
"""
