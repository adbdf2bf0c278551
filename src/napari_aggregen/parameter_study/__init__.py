"""Parameter studies: a pack and its simulations for each point of a grid and each seed."""
