//! Declares Lua scripts as typed methods, and runs them.

mod argument;

use std::sync::OnceLock;

use redis::{Arg, Cmd, ToRedisArgs};

pub(super) use self::argument::{Argument, Counted, Key, List, Packed, arguments, pack, pack_fields};
use super::reply::{FromReply, command};
use super::{MAX_ARGUMENTS, Result, Store, keys};

/// Begins an argument that holds a whole call. These bytes begin neither text nor MessagePack.
const PACKED_CALL: &[u8] = b"\xc1\xc1";

/// Declares each script once, as a method of a store that sends it and reads its reply.
///
/// After `=` come `large` if the reply may hold entries, the path in `lua/`, the libraries of `lua/lib/` that go before
/// the script, and the group's keys that it takes. The script gets the keys and arguments of its libraries, then those
/// keys, and then the method's parameters.
macro_rules! scripts {
    (impl $store:ty; $(
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident($($parameter:ident: $type:ty),* $(,)?) -> $reply:ty
            = $($large:ident)? $path:literal $(with $($library:ident),+)? $([$($key:ident),+])?;
    )*) => {
        impl $store {$(
            $(#[$attribute])*
            $visibility async fn $name(&self, $($parameter: $type),*) -> $crate::store::Result<$reply> {
                use $crate::store::script::*;
                static SCRIPT: Script = Script {
                    source: concat!(lua!("lib/prelude"), $($(lua!("lib/", stringify!($library)),)+)? lua!($path)),
                    has_large_reply: !stringify!($($large)?).is_empty(),
                    hash: std::sync::OnceLock::new(),
                };
                let mut call = Call::default();
                $($(library!($library, call, self);)+)?
                $($(call.key(&self.keys.$key);)+)?
                $(Argument::add_to(&$parameter, &mut call, self);)*
                SCRIPT.run(&call, self.as_ref()).await
            }
        )*}
    };
}

macro_rules! lua {
    ($($path:expr),+) => { include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/store/lua/", $($path,)+ ".lua")) };
}

/// Gives a library what it takes from its group. What the others take is among their scripts' parameters.
macro_rules! library {
    (pending, $call:ident, $it:ident) => {
        $call.arg(&$it.keys.group)
    };
    (room, $call:ident, $it:ident) => {{
        let keys = &$it.keys;
        $call.key(&[&keys.stream, &keys.times, &keys.records, &keys.copies]).key(&[
            &keys.lanes,
            &keys.unlisted,
            &keys.losses,
            &keys.slots,
        ])
    }};
    (keys, $call:ident, $it:ident) => {
        $it.terms.keys.add_to($call.key(&[&$it.keys.key_states, &$it.keys.key_times, &$it.keys.key_limits]), $it)
    };
    (progress, $call:ident, $it:ident) => {{
        let keys = &$it.keys;
        $call.key(&[&keys.progress, &keys.dead_progress, &keys.steps, &keys.tallies, &keys.signals, &keys.arrivals])
    }};
    (old_records, $call:ident, $it:ident) => {
        $call.arg(&$it.keys.info).arg(&$it.keys.old_dedupe)
    };
    (dedupe, $call:ident, $it:ident) => {
        $it.terms.dedupe.add_to($call.key(&$it.keys.successes), $it)
    };
    (holders, $call:ident, $it:ident) => {
        $call.key(&$it.keys.holders)
    };
    (cursor, $call:ident, $it:ident) => {
        $call.key(&$it.keys.cursors)
    };
    (terms, $call:ident, $it:ident) => {
        ($it.process(), $it.terms.mode(), $it.terms.idle).add_to($call.key(&$it.keys.info), $it)
    };
    (ownership, $call:ident, $it:ident) => {
        ($it.process(), $it.terms.idle).add_to($call.key(&$it.keys.ownership), $it)
    };
    ($other:ident, $call:ident, $it:ident) => {};
}
pub(super) use {library, lua, scripts};

pub(super) struct Script {
    pub(super) source: &'static str,
    pub(super) has_large_reply: bool,
    pub(super) hash: OnceLock<String>,
}

impl Script {
    pub(super) fn hash(&self) -> &str {
        self.hash.get_or_init(|| redis::Script::new(self.source).get_hash().to_owned())
    }

    /// Runs it by its hash, and by its text where the server does not have it.
    pub(super) async fn run<R: FromReply>(&self, call: &Call, store: &Store) -> Result<R> {
        let for_large_reply = self.has_large_reply.then(|| store.for_large_replies());
        let store = for_large_reply.as_ref().unwrap_or(store);
        let slot = words(&call.keys).next().map_or(0, |key| keys::slot(&String::from_utf8_lossy(key)));
        match store.ask(slot, call.command("EVALSHA", self.hash())).await {
            Err(error) if error.code() == "NOSCRIPT" => store.ask(slot, call.command("EVAL", self.source)).await,
            result => result,
        }
    }
}

/// The keys and the arguments of one run of a script.
#[derive(Default)]
pub(super) struct Call {
    keys: Cmd,
    arguments: Cmd,
    /// Is used again for each id.
    text: Vec<u8>,
}

fn words(command: &Cmd) -> impl Iterator<Item = &[u8]> {
    command.args_iter().filter_map(|word| if let Arg::Simple(bytes) = word { Some(bytes) } else { None })
}

impl Call {
    pub(super) fn key(&mut self, key: impl ToRedisArgs) -> &mut Self {
        self.keys.arg(key);
        self
    }

    pub(super) fn arg(&mut self, argument: impl ToRedisArgs) -> &mut Self {
        self.arguments.arg(argument);
        self
    }

    fn id(&mut self, id: crate::EntryId) {
        self.text.clear();
        id.write_to(&mut self.text);
        self.arguments.arg(&self.text[..]);
    }

    fn command(&self, name: &str, script: &str) -> Cmd {
        let (key_count, argument_count) = (self.keys.args_iter().len(), self.arguments.args_iter().len());
        let (mut words, declared) = (words(&self.keys).chain(words(&self.arguments)), key_count.min(MAX_ARGUMENTS));
        let mut command = command!(name, script, declared);
        if key_count + argument_count <= MAX_ARGUMENTS {
            words.for_each(|word| _ = command.arg(word));
            return command;
        }
        // What a host would refuse goes into one argument, which `prelude.lua` takes apart.
        words.by_ref().take(declared).for_each(|key| _ = command.arg(key));
        let mut packed = PACKED_CALL.to_vec();
        for count in [key_count - declared, argument_count] {
            _ = rmp::encode::write_array_len(&mut packed, count as u32);
            packed.extend(pack(words.by_ref().take(count), 0).0);
        }
        command.arg(&packed[..]);
        command
    }
}
