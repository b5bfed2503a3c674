"""An adapter: answers requests on a bus for the agents of one connector."""
