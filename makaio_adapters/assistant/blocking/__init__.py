"""Running an assistant for callers in any thread and on any event loop."""
