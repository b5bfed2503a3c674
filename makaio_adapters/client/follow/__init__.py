"""Following a turn: its events and its history as one ordered stream of updates, for a UI."""
