#!/usr/bin/env bash
# Builds the quick start outside the checkout from the last commit, with default features, and feeds it by redis-cli.
set -euo pipefail

checkout=$PWD
folder=$(mktemp -d)
pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true; wait; rm -rf "$folder"' EXIT
cd "$folder"

eventually() {
  for _ in $(seq 200); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.1
  done
  echo "never true: $*" >&2
  return 1
}

mkdir src
{ echo '#![deny(warnings)]'; cat "$checkout/examples/quick_start.rs"; } >src/main.rs
cat >Cargo.toml <<TEXT
[package]
name = "outside"
edition = "2024"

[dependencies]
serde = { version = "1", features = ["derive"] }
stream-runtime = { git = "file://$checkout" }
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
TEXT
cargo build --quiet

server=${STREAM_RUNTIME_SERVER:-$(command -v redis-server || command -v valkey-server)}
"$server" --port 0 --unixsocket redis.sock --save '' >/dev/null &
pids+=($!)
eventually "${server%-server}-cli" -s redis.sock XADD orders '*' order_id 7 sku tea
REDIS_URL=redis+unix://$folder/redis.sock "$CARGO_TARGET_DIR/debug/outside" >said &
pids+=($!)
eventually grep 'charging order 7 for tea' said

if REDIS_URL=rediss://never.connected.invalid "$CARGO_TARGET_DIR/debug/outside" 2>refusal; then exit 1; fi
grep -q 'features = \["tls"\]' refusal
echo "A crate outside the checkout builds and runs."
