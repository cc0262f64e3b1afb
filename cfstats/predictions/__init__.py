"""Columns, functions and other libraries' models, as predictions on a study's rows."""
