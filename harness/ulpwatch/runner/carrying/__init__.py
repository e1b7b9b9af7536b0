"""Records what each result reaches, and carries over those that no change can affect."""
