"""Episodes of any policy on any env, by the fastest route that skips nothing."""
