#!/usr/bin/env bash
# Uses the last commit as a user would, by its git URL and then from its unpacked packages: builds the quick start with
# default features, feeds it by redis-cli, and replays its dead letter with an installed streamctl.
set -euo pipefail

checkout=$PWD
folder=$(mktemp -d)
pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true; wait; rm -rf "$folder"' EXIT
cd "$folder"
server=${STREAM_RUNTIME_SERVER:-$(command -v redis-server || command -v valkey-server)}

eventually() {
  for _ in $(seq 200); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.1
  done
  echo "never true: $*" >&2
  return 1
}

# use <name> <the dependency's source> <arguments of cargo install>...
use() {
  mkdir -p "$folder/$1/src"
  cd "$folder/$1"
  { echo '#![deny(warnings)]'; cat "$checkout/examples/quick_start.rs"; } >src/main.rs
  cat >Cargo.toml <<TEXT
[package]
name = "outside"
edition = "2024"

[dependencies]
serde = { version = "1", features = ["derive"] }
stream-runtime = { $2 }
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
TEXT
  cargo build --quiet
  cargo install --quiet --debug --root . --features cli "${@:3}"

  "$server" --port 0 --unixsocket redis.sock --save '' >/dev/null &
  pids+=($!)
  export REDIS_URL=redis+unix://$PWD/redis.sock
  eventually "${server%-server}-cli" -s redis.sock XADD orders '*' order_id 7 sku tea
  "${server%-server}-cli" -s redis.sock XADD orders '*' order_id seven sku tea >/dev/null
  "$CARGO_TARGET_DIR/debug/outside" >said 2>&1 &
  pids+=($!)
  eventually grep 'charging order 7 for tea' said
  eventually sh -c 'bin/streamctl dead list orders workers | grep "expected u64"'
  bin/streamctl dead replay orders workers --all --json | grep -q '"replayed": *1'

  if REDIS_URL=rediss://never.connected.invalid "$CARGO_TARGET_DIR/debug/outside" 2>refusal; then exit 1; fi
  grep -q 'features = \["tls"\]' refusal
  echo "From $1, a crate outside the checkout builds and runs, and streamctl works."
}

use git "git = \"file://$checkout\"" --git "file://$checkout" stream-runtime

git clone --quiet "$checkout" "$folder/clone"
(cd "$folder/clone" && cargo package --quiet --locked -p stream-macros -p stream-runtime)
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$checkout/Cargo.toml")
for crate in stream-macros stream-runtime; do
  mkdir "$folder/$crate"
  tar -xf "$CARGO_TARGET_DIR/package/$crate-$version.crate" -C "$folder/$crate" --strip-components 1
  for file in LICENSE-MIT LICENSE-APACHE README.md; do cmp "$folder/$crate/$file" "$folder/clone/$file"; done
done
# The one package finds the other here, and not in a registry.
mkdir "$folder/.cargo"
printf '[patch.crates-io]\nstream-macros = { path = "stream-macros" }\n' >"$folder/.cargo/config.toml"
use packages "path = \"$folder/stream-runtime\"" --path "$folder/stream-runtime"
