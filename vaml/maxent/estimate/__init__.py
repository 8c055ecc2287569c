"""The default estimate: Bellman and Monte Carlo candidates, chosen by cross-validation."""
