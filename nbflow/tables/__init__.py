"""Reading, writing, hashing and diffing: DataFrames in, DataFrames out."""
