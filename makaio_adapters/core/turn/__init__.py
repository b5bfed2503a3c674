"""Running a turn, and ending it."""
