#!/usr/bin/env bash
# Checks each Lua script as Redis gets it: joined with the libraries that its declaration names.
set -euo pipefail
cd "$(dirname "$0")/../stream-runtime/src/store"
joined=$(mktemp -d)
trap 'rm -r "$joined"' EXIT

find . -name '*.rs' -exec cat {} + | tr -d '\n' | grep -oE '(= (large )?|, lua!\()"[a-z]+/[a-z_]+"[a-z_, ]*' |
  sed -E 's/^[^"]*| with|[",]//g' |
  while read -r -a names; do
    for name in prelude "${names[@]:1}"; do cat "lua/lib/$name.lua"; done |
      cat - "lua/${names[0]}.lua" >"$joined/${names[0]/\//-}.lua"
  done

for script in lua/*/*.lua; do
  [[ $script != lua/lib/* ]] || continue
  name=${script#lua/}
  [ -f "$joined/${name/\//-}" ] || { echo "$name is not used; remove it" >&2 && exit 1; }
  grep -q '^-- ' <(head -1 "$script") || { echo "$name needs a first line that says what it does" >&2 && exit 1; }
done

# A script uses only a part of its libraries, so unused names (211, 231) are looked for in the scripts alone.
luacheck --quiet --no-color --std lua51 --read-globals redis cmsgpack KEYS ARGV --ignore 211 231 -- "$joined"
luacheck --quiet --no-color --only 211 231 --exclude-files 'lua/lib/*' -- lua
