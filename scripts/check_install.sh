#!/usr/bin/env bash
# Installs a built wheel in a clean environment outside the checkout and runs an audit; then the same from a git URL.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export MOOTCOURT_CACHE=$work/cache

"${PYTHON:-python3}" -m venv env
install() { env/bin/pip install --quiet --no-compile -c "$root/constraints.txt" "$@"; }
env/bin/pip wheel --quiet --no-deps --wheel-dir dist "$root"
install dist/*.whl
env/bin/mootcourt audit --scheme akh --out from-wheel
test -s from-wheel/report.html

# A missing extra names the command that installs it, and that command works.
if env/bin/mootcourt serve --store registry 2>message; then exit 1; fi
grep -q -- '-m pip install "mootcourt\[registry\]"' message
install "mootcourt[registry]"
env/bin/python -c "import fastapi, uvicorn"

env/bin/pip uninstall --quiet --yes mootcourt
install "git+file://$root"
env/bin/mootcourt audit --scheme akh --out from-git
test -s from-git/report.html
