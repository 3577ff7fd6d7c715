"""What Gymnasium sees: the single env, the vector env, wrappers and `info`."""
