"""The `vaml` command, which builds objects from Hydra configs."""
