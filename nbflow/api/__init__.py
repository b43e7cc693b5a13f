"""The public Flow, Run and Workspace, which wire the rest together."""
