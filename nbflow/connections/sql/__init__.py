"""The parts of Database. They import SQLAlchemy, so they are imported on first use."""
