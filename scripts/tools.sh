# shellcheck shell=bash
# Finds or installs the programs that ./dev needs. Downloads go into the git-ignored folder .tools.

TOOLS=$PWD/.tools

as_root() { if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi; }

conda_program() { command -v micromamba || command -v mamba || command -v conda; }

# Prints the bin folder of a conda-forge package such as redis-server=8.8.
from_conda() {
  local prefix=$TOOLS/${1/=/-} conda
  if [ ! -d "$prefix/bin" ]; then
    conda=$(conda_program) || { echo "Getting $1 takes micromamba, mamba or conda; install one." >&2; return 1; }
    echo "Installing $1 from conda-forge into $prefix" >&2
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$1" >&2 || return 1
  fi
  echo "$prefix/bin"
}

# need <program> <conda-forge package, if any> <Debian package> [Homebrew formula]
need() {
  command -v "$1" >/dev/null && return
  if [ -n "$2" ] && conda_program >/dev/null; then
    PATH=$PATH:$(from_conda "$2")
  elif command -v apt-get >/dev/null; then
    echo "Installing the Debian package $3" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$3" >&2
  elif command -v brew >/dev/null; then
    echo "Installing ${4:-$3} with Homebrew" >&2
    brew install "${4:-$3}"
  else
    echo "$1 is not on the PATH, and there is no conda, apt-get or brew to get it with; install it." >&2
    return 1
  fi
}

need_server() {
  [ -n "${STREAM_RUNTIME_SERVER:-}" ] || command -v valkey-server >/dev/null ||
    need redis-server redis-server=8.8 redis-server redis
}

need_postgres() {
  local folder
  for folder in /usr/lib/postgresql/*/bin; do
    [ ! -x "$folder/initdb" ] || PATH=$PATH:$folder
  done
  command -v initdb >/dev/null && return
  # Under root it runs as another user, who may not be able to enter the checkout.
  [ "$(id -u)" -ne 0 ] || local TOOLS=/var/tmp/stream-runtime-tools
  need initdb postgresql postgresql
  command -v initdb >/dev/null || PATH=$PATH:$(echo /usr/lib/postgresql/*/bin)
}

# Debian's package is only unpacked, since installing it would start a server.
need_promtool() {
  PATH=$PATH:$TOOLS/promtool/usr/bin
  if ! command -v promtool >/dev/null && command -v apt-get >/dev/null; then
    echo "Unpacking Debian's prometheus into $TOOLS/promtool" >&2
    mkdir -p "$TOOLS/promtool"
    (cd "$TOOLS/promtool" && as_root apt-get update -qq && apt-get download -qq prometheus && dpkg -x prometheus_*.deb .)
  fi
  need promtool "" prometheus
}

# python_environment <folder in .tools> <arguments of pip install ...>
python_environment() {
  local folder=$TOOLS/$1
  [ -x "$folder/bin/pip" ] || python3 -m venv "$folder" || { need_venv && python3 -m venv "$folder"; }
  "$folder/bin/pip" install --quiet "${@:2}"
}

# Debian's Python comes without the module that makes environments.
need_venv() { as_root apt-get update -qq && as_root apt-get install -qq --yes python3-venv >&2; }

# The producers of other languages, with the linters for the scripts that run them.
need_producers() {
  need python3 python python3 python
  need npm nodejs npm node
  python_environment python --requirement tests/producers/requirements.txt
  npm install --prefix tests/producers --silent --no-package-lock --no-audit --ignore-scripts
}

# Its makers publish the server on npm.
need_restate() {
  need npm nodejs npm node
  [ -d "$TOOLS/restate/node_modules" ] ||
    npm install --prefix "$TOOLS/restate" --silent --no-audit --ignore-scripts @restatedev/restate-server@1.8.1
  RESTATE_SERVER=$(echo "$TOOLS"/restate/node_modules/@restatedev/restate-server-*/bin/restate-server)
  export RESTATE_SERVER
}
