"""Shows a model a map of a big tool result, and lets it fetch parts of the result."""
