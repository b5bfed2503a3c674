"""A caller's thread, and what a request of any protocol does to it: send, answer and follow."""
