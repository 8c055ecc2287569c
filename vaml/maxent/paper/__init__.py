"""The method of Zamboni, Metelli and Restelli (2023): joint density, bound and factorisation."""
