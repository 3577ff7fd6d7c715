"""Compiled building blocks: the decorator, matrix products, elementary functions, noise and threads."""
