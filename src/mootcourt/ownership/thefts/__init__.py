"""Ways to derive a model from someone else's, after Lukas, Jiang, Li and Kerschbaum (2022)."""
