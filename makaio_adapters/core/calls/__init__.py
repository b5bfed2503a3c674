"""Tool calls: deciding about each one, and running it."""
