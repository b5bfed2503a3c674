"""Which replica has a session loaded, and how a request reaches it."""
