# conv for pictures, mlp where more than 128 coordinates vary, and otherwise none.
name: auto
