"""The requests that need only a store: listing, reading and removing sessions."""
