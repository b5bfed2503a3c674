"""What the bus is told about an agent."""
