"""Max-Ent densities as torch modules, with their statistics, supports and solvers."""
