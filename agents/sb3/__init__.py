"""Everything that touches Stable-Baselines3."""
