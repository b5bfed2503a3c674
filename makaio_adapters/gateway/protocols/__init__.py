"""Other projects' chat protocols. Each decodes a request to an `Action`, and encodes updates."""
