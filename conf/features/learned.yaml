# The cells that `vaml returns` found.
name: learned
run: ???
