"""Notebooks, run through papermill."""
