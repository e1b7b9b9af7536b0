"""The part of the harness that imports torch. It runs in a child process, and is private."""
