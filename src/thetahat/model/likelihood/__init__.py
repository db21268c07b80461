"""Build the log-likelihood as one expression that visits as few rows as possible."""
