"""A rematch: measuring a commit again, beside a rival commit, before anything is blamed on it."""
