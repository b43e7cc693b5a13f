"""Everything that shows a flow or a run."""
