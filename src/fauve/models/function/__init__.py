"""A user's own function or log-likelihood, as a model."""
