"""The panel that a click on a step opens: its data, changes, trace and tester."""
