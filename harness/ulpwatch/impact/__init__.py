"""Which results a change can affect, from two records of the code. Pure."""
