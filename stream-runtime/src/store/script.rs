//! Runs a Lua script by its hash, and by its text where the server does not have it.

use std::sync::OnceLock;
use std::time::UNIX_EPOCH;

use redis::{Arg, Cmd, ToRedisArgs};

use super::group::millis;
use super::reply::{Reply, command};
use super::{MAX_ARGUMENTS, Result, Store, keys};
use crate::codec::{Action, Message, When};

/// Begins an argument that holds a whole call. These bytes begin neither text nor MessagePack.
const PACKED_CALL: &[u8] = b"\xc1\xc1";

pub(super) struct Script {
    pub(super) source: &'static str,
    pub(super) hash: OnceLock<String>,
}

/// The script at this path in `lua/`, after the prelude and the named libraries of `lua/lib/`.
macro_rules! lua {
    ($path:literal $(with $($library:literal),+)?) => {{
        static SCRIPT: $crate::store::script::Script = $crate::store::script::Script {
            source: concat!(
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/store/lua/lib/prelude.lua")),
                $($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/store/lua/lib/", $library, ".lua")),)+)?
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/store/lua/", $path, ".lua")),
            ),
            hash: std::sync::OnceLock::new(),
        };
        $crate::store::script::Call::new(&SCRIPT)
    }};
}

pub(super) use lua;

pub(super) struct Call {
    script: &'static Script,
    keys: Cmd,
    arguments: Cmd,
}

impl Call {
    pub(super) fn new(script: &'static Script) -> Self {
        Self { script, keys: Cmd::new(), arguments: Cmd::new() }
    }

    pub(super) fn key(&mut self, key: impl ToRedisArgs) -> &mut Self {
        self.keys.arg(key);
        self
    }

    pub(super) fn arg(&mut self, argument: impl ToRedisArgs) -> &mut Self {
        self.arguments.arg(argument);
        self
    }

    /// What `list()` takes in a script.
    pub(super) fn list(&mut self, items: impl Iterator<Item = impl ToRedisArgs> + Clone) -> &mut Self {
        self.arg(items.clone().count());
        items.for_each(|item| _ = self.arg(item));
        self
    }

    /// Gives a script the keys and the list that `read_records()` takes. The names may be of any length.
    pub(super) fn records(&mut self, names: impl Iterator<Item = String>) -> &mut Self {
        let mut long_names = Vec::new();
        for (position, name) in (1_usize..).zip(names) {
            if name.len() > keys::MAX_KEY_BYTES {
                long_names.extend([position.to_string(), name.clone()]);
            }
            self.key(keys::shortened(name));
        }
        self.list(long_names.iter())
    }

    /// Names and values as one argument, which `cmsgpack.unpack` turns into those of an `XADD`. One string costs the
    /// server far less than many.
    pub(super) fn fields(&mut self, message: &Message) -> &mut Self {
        self.arg(&pack_fields(message)[..])
    }

    /// A message's packed fields, or the change that `change_schedule()` takes.
    pub(super) fn action(&mut self, action: &Action) -> &mut Self {
        let (key, when, fields) = match action {
            Action::Add(message) => return self.fields(message),
            Action::Cancel { key } => (key, String::new(), Vec::new()),
            Action::Schedule { key, when, message } => {
                let when = match *when {
                    When::After(delay) => format!("+{}", millis(delay)),
                    // Rounded up, so that it is never early.
                    When::At(time) => {
                        time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().div_ceil(1_000_000).to_string()
                    }
                };
                (key, when, pack_fields(message))
            }
        };
        self.arg(&pack([key.as_bytes(), when.as_bytes(), &fields], key.len() + fields.len())[..])
    }

    pub(super) async fn run(&self, store: &Store, slot: u16) -> Result<Reply> {
        let Script { source, hash } = self.script;
        let hash = hash.get_or_init(|| redis::Script::new(source).get_hash().to_owned());
        match store.run(slot, self.command("EVALSHA", hash)).await {
            Err(error) if error.code() == "NOSCRIPT" => store.run(slot, self.command("EVAL", source)).await,
            result => result,
        }
    }

    fn command(&self, name: &str, script: &str) -> Cmd {
        let (key_count, argument_count) = (self.keys.args_iter().len(), self.arguments.args_iter().len());
        let mut words = self.keys.args_iter().chain(self.arguments.args_iter()).filter_map(|word| match word {
            Arg::Simple(bytes) => Some(bytes),
            _ => None,
        });
        if key_count + argument_count <= MAX_ARGUMENTS {
            let mut command = command!(name, script, key_count);
            words.for_each(|word| _ = command.arg(word));
            return command;
        }
        // What a host would refuse goes into one argument, which `prelude.lua` takes apart.
        let declared = key_count.min(MAX_ARGUMENTS);
        let mut command = command!(name, script, declared);
        words.by_ref().take(declared).for_each(|key| _ = command.arg(key));
        let mut packed = PACKED_CALL.to_vec();
        for count in [key_count - declared, argument_count] {
            _ = rmp::encode::write_array_len(&mut packed, count as u32);
            packed.extend(pack(words.by_ref().take(count), 0));
        }
        command.arg(&packed[..]);
        command
    }
}

fn pack_fields(message: &Message) -> Vec<u8> {
    pack(message.stored_fields().flat_map(<[_; 2]>::from), message.stored_size())
}

/// MessagePack strings, one after another.
fn pack<'a>(items: impl IntoIterator<Item = &'a [u8]>, about: usize) -> Vec<u8> {
    let mut packed = Vec::with_capacity(about + 32);
    for item in items {
        // Writing to a `Vec` cannot fail, and Redis takes no value of 4 GiB.
        _ = rmp::encode::write_str_len(&mut packed, item.len() as u32);
        packed.extend_from_slice(item);
    }
    packed
}
