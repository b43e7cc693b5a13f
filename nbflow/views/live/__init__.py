"""The live view of a flow: its controls and its graph, around the panel."""
