"""The store that keeps sessions in Postgres."""
