#!/bin/bash
# Does the jobs that wait for a pool, and then gives the GPU back. See docs/operations.md.
#
#     sbatch worker.sbatch URL [POOL]
#
# ~/ulpwatch/venv has ulpwatch and torch, and ~/ulpwatch/token holds a token of scope `worker`.
#
#SBATCH --job-name=ulpwatch
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
# One at a time. A second waits for the first, and exits at once if that left no work.
#SBATCH --dependency=singleton
# A minute before the time is up, the worker puts its job back in the queue.
#SBATCH --signal=B:TERM@60

set -euo pipefail

url=${1:?give the address of the ulpwatch server}
ULPWATCH_TOKEN=$(cat "$HOME/ulpwatch/token")
export ULPWATCH_TOKEN

# With exec, no shell is left that holds the token, and Slurm's signal reaches the worker.
exec "$HOME/ulpwatch/venv/bin/ulpwatch" worker --url "$url" --pool "${2:-gpu}" --until-idle \
  --data "${TMPDIR:-/tmp}/ulpwatch-$(id -u)"
