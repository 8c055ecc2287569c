# For the log of a small finite task.
name: cautious_table
gamma: 0.99
caution: 2.0  # Standard errors that an action's value loses.
