# Sourced by the other scripts: a virtual environment and all caches, outside the checkout.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PODFENCE_CACHE="${PODFENCE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/podfence}"
checkout="$PODFENCE_CACHE/checkout-$(pwd | cksum | cut -d' ' -f1)"

if ! cmp -s pyproject.toml "$checkout/installed.toml"; then
  python="${PYTHON:-python3}"
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    { echo "podfence needs Python 3.11 or later; set PYTHON to one" >&2; exit 2; }
  echo "installing the Python dependencies, which takes a minute or two ..." >&2
  "$python" -m venv "$checkout/venv"
  "$checkout/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --editable '.[dev]'
  cp pyproject.toml "$checkout/installed.toml"
fi

unset PYTHONDONTWRITEBYTECODE
export PATH="$checkout/venv/bin:$PATH" PYTHONPYCACHEPREFIX="$checkout/pycache"
export RUFF_CACHE_DIR="$checkout/ruff" MYPY_CACHE_DIR="$checkout/mypy" HYPOTHESIS_STORAGE_DIRECTORY="$checkout/hypothesis"
