"""The scheduler, the pipeline, the run record and its events."""
