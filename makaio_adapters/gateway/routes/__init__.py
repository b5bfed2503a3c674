"""Our own routes, which carry the bus's payloads unchanged."""
