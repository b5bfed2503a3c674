"""The commands that run no agent: they show sessions, approvals, events, manifests and models."""
