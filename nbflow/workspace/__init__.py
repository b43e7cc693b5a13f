"""History, snapshots and saved state."""
