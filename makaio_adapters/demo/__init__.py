"""The agent of `makaio demo`, and a scripted model for it. Nothing here is public."""
