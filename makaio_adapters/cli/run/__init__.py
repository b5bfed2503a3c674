"""`makaio run`: one agent, in a chat or for one message."""
