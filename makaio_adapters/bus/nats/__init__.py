"""The bus transport for NATS."""
