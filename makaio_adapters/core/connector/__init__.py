"""The interface that a provider implements, and the HTTP and streaming code that all share."""
