"""Real servers and processes for tests. Each class is a context manager."""
