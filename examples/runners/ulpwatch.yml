# Does the jobs that wait for a pool, and then gives the runner back. See docs/operations.md.
# Copy it to .github/workflows/ulpwatch.yml on your default branch.
name: ulpwatch worker

on: workflow_dispatch

# The source comes through the server, so the job needs no rights on GitHub.
permissions: {}

# A request that comes while a worker runs waits for it, and never cancels it.
concurrency:
  group: ulpwatch-worker
  cancel-in-progress: false

jobs:
  work:
    # The label of your GPU runner.
    runs-on: ${{ vars.ULPWATCH_RUNNER || 'gpu' }}
    timeout-minutes: 360
    steps:
      - name: Install ulpwatch and torch
        env:
          # Whatever pip can install ulpwatch from, at the server's commit: git+https://…@SHA
          SOURCE: ${{ vars.ULPWATCH_SOURCE }}
        run: |
          venv="$RUNNER_TOOL_CACHE/ulpwatch/venv"
          # It is kept between runs. Pip would not notice a new commit of the same version.
          grep -qsxF "$SOURCE" "$venv/source" || python3 -m venv --clear "$venv"
          # Pin the torch that you want watched, and add what your build and your tests import.
          "$venv/bin/pip" install "$SOURCE" torch pytest
          echo "$SOURCE" > "$venv/source"

      - name: Work until the pool is idle
        env:
          ULPWATCH_URL: ${{ vars.ULPWATCH_URL }}
          ULPWATCH_TOKEN: ${{ secrets.ULPWATCH_TOKEN }}
          ULPWATCH_SANDBOX: required
        # With exec, no shell is left that holds the token, and a cancellation reaches the worker.
        run: |
          exec "$RUNNER_TOOL_CACHE/ulpwatch/venv/bin/ulpwatch" worker --url "$ULPWATCH_URL" \
            --pool gpu --until-idle --data "$RUNNER_TOOL_CACHE/ulpwatch/data"
