"""A small adapter and dialect in the style of Gemini's API, written on public names only."""
