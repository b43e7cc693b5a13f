"""fsspec's file systems, mended where they trust too much or hide a failure. Imported on first use."""
