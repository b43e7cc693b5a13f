"""The components, one file a family."""
