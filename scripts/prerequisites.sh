#!/bin/sh
# Says what to install for each thing that `make install` needs and this machine lacks.
python=${PYTHON:-python3}
status=0
missing() { echo "$1" >&2; status=1; }

command -v git >/dev/null ||
  missing "git is missing: install it (Debian, Ubuntu: apt install git)."
compiler=${CXX:-c++}
command -v "${compiler%% *}" >/dev/null ||
  missing "A C++ compiler is missing: install one (Debian, Ubuntu: apt install g++), or set CXX."

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
  missing "Python 3.11 or newer is missing: install it, or name it, as in make PYTHON=python3.12."
else
  "$python" -c 'import ensurepip, venv' 2>/dev/null ||
    missing "Python's venv module is missing: install it (Debian, Ubuntu: apt install python3-venv)."
  "$python" -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
    missing "Python's headers, which torch.compile needs, are missing: install them (Debian, Ubuntu: apt install python3-dev)."
fi
exit $status
