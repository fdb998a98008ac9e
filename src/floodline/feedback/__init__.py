"""Learning on site: marks, kept windows, retraining, promotion and drift."""
