"""What every part of a session uses: its journal, tools, hooks and checks of input."""
