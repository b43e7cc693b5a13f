"""Steps, edges and flows as definitions, and the checks before a run."""
