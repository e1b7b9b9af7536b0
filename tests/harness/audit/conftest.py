collect_ignore = ["package"]  # Another project, whose tests ulpwatch runs.
