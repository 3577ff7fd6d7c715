"""What is simulated: dynamics, sensor and cost, each written once for a batch of lanes."""
