"""`makaio serve` and `makaio demo`: agents that run until they are told to stop."""
