"""The compiled simulator: blocks of lanes, single steps and whole episodes."""
