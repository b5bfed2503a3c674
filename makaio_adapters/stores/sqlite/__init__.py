"""The store that keeps sessions in a SQLite file."""
