# Sourced by the other scripts. `environment DIR` makes and enters a virtual environment, and
# `install ...` installs into it at the versions that hxzoo is tested with.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
unset PYTHONDONTWRITEBYTECODE # modules are compiled at their first import, and not by pip

environment() {
  [[ -x $1/bin/python ]] || "${PYTHON:-python3}" -m venv "$1"
  export PATH="$1/bin:$PATH"
}

install() {
  python -m pip install --quiet --no-compile --constraint "$root/scripts/constraints.txt" "$@"
}

# `once NAME COMMAND...` runs the command unless it has succeeded since the requirements changed.
once() {
  local stamp=$root/.venv/$1.done
  [[ $stamp -nt $root/pyproject.toml && $stamp -nt $root/scripts/constraints.txt ]] && return
  echo "Installing the $1 packages into .venv" >&2
  "${@:2}"
  touch "$stamp"
}
