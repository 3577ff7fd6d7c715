"""The simulator, and its single, vector and whole-episode forms."""
