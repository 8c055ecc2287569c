name: aggregation
cells: null  # A number of cells, or the cell of each state. One each by default.
