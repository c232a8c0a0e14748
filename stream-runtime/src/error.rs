use std::fmt;

use crate::{CodecError, EntryId};

/// What can go wrong in building or starting a runtime, in publishing, or in operating.
///
/// No message holds a password. `Debug` prints the message too, since that is what `main` shows.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL or another connection setting cannot be used.
    #[error("cannot use these connection settings: {problem}")]
    #[non_exhaustive]
    InvalidConnection {
        /// What is wrong, and what to do.
        problem: String,
    },

    /// Redis was out of reach, or refused a command.
    #[error("Redis at {address}: {problem}")]
    #[non_exhaustive]
    Redis {
        /// The node.
        address: String,
        /// What is wrong, and what to do.
        problem: String,
        #[doc(hidden)]
        transient: bool,
        #[doc(hidden)]
        may_have_been_published: bool,
    },

    /// The runtime has nothing to run.
    #[error(
        "no handler was found; call `.discover()` or `.register(handler)`, and name a crate that only holds handlers \
         with `use that_crate as _;` so that it is linked"
    )]
    NoHandlers,

    /// A function given to the builder has no handler attribute.
    #[error("`{function}` is not a handler; put `#[stream_handler(stream = \"..\", group = \"..\")]` on it")]
    #[non_exhaustive]
    NotAHandler {
        /// Its path.
        function: &'static str,
    },

    /// A handler takes a `State` that the builder was not given.
    #[error("handler `{handler}` needs `State<{state}>`; provide a value of that type with `.state(..)`")]
    #[non_exhaustive]
    MissingState {
        /// The name of the function.
        handler: &'static str,
        /// The type that it takes.
        state: &'static str,
    },

    /// Two handlers would split one group's entries between them.
    #[error("handlers `{first}` and `{second}` both consume stream `{stream}` as `{group}`; give each its own name")]
    #[non_exhaustive]
    DuplicateHandler {
        /// One function.
        first: &'static str,
        /// The other.
        second: &'static str,
        /// Their stream.
        stream: String,
        /// Their group or cursor.
        group: String,
    },

    /// A handler's options cannot work.
    #[error("handler `{handler}`: {problem}")]
    #[non_exhaustive]
    InvalidOption {
        /// The name of the function.
        handler: &'static str,
        /// What is wrong, and what to do.
        problem: String,
    },

    /// [`Settings`](crate::Settings) name a handler or an option that does not exist, or have a value that cannot work.
    #[error("cannot use these settings: {problem}")]
    #[non_exhaustive]
    InvalidSettings {
        /// What is wrong, and what to do.
        problem: String,
    },

    /// A value could not be turned into an entry.
    #[error("cannot publish this value: {0}")]
    Encode(#[from] CodecError),

    /// An entry is over the publisher's limit. Nothing was sent.
    #[error("an entry of {size} bytes is over the limit of {limit}; send less, or raise `Publisher::max_entry_bytes`")]
    #[non_exhaustive]
    TooLarge {
        /// The bytes of its names and values.
        size: usize,
        /// The most that are allowed.
        limit: usize,
    },

    /// A message is over a limit that cannot be raised, such as that on headers. Nothing was sent.
    #[error("{problem}")]
    #[non_exhaustive]
    OverLimit {
        /// What is wrong, and what to do.
        problem: String,
    },

    /// A message cannot be scheduled under this key or for this time. Nothing was sent.
    #[error("cannot schedule this: {problem}")]
    #[non_exhaustive]
    InvalidSchedule {
        /// What is wrong, and what to do.
        problem: String,
    },

    /// A stream has another number of partitions than this program says, or the number cannot work.
    #[error("{problem}")]
    #[non_exhaustive]
    Partitions {
        /// What is wrong, and what to do.
        problem: String,
    },

    /// The database of an inbox or outbox failed.
    #[error("the database failed: {source}{}", advice(&source.to_string()))]
    #[non_exhaustive]
    Database {
        /// The `sqlx::Error`.
        source: Box<dyn std::error::Error + Send + Sync>,
    },

    /// An operator named a stream or group that does not exist.
    #[error("{problem}")]
    #[non_exhaustive]
    NotFound {
        /// What is wrong, and what to do.
        problem: String,
    },

    /// An operator asked for what cannot be done as it is. Nothing was changed by that.
    #[error("{problem}")]
    #[non_exhaustive]
    InvalidRequest {
        /// What is wrong, and what to do.
        problem: String,
    },

    /// An operator gave an id that occurs in several partitions. Nothing was changed.
    #[error(
        "the id {id} occurs in partitions {}; name one, with --partition or `GroupAdmin::partition`",
        Vec::from_iter(partitions.iter().map(u32::to_string)).join(", ")
    )]
    #[non_exhaustive]
    Ambiguous {
        /// The id.
        id: EntryId,
        /// The partitions that have it, in order.
        partitions: Vec<u32>,
    },

    /// The operating system refused a thread or a signal handler.
    #[error("cannot {action}: {source}")]
    #[non_exhaustive]
    System {
        /// What was refused.
        action: &'static str,
        /// Why.
        source: std::io::Error,
    },
}

impl Error {
    /// Whether the same call may succeed later without anybody's help, as after a failover or a lost connection.
    ///
    /// Before you publish again, also ask [`may_have_been_published`](Self::may_have_been_published).
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Redis { transient, .. } => *transient,
            #[cfg(any(feature = "postgres", feature = "sqlite"))]
            Self::Database { source } => source.downcast_ref().is_some_and(is_transient_in_sql),
            _ => false,
        }
    }

    /// Whether a call of [`Publisher`](crate::Publisher) that failed may have published something all the same: the
    /// connection broke after it was sent, or only some of many entries failed.
    ///
    /// If not, sending it again cannot add it twice. If so, give it an event id, and both copies are one event.
    pub fn may_have_been_published(&self) -> bool {
        matches!(self, Self::Redis { may_have_been_published: true, .. })
    }

    pub(crate) fn perhaps_published(mut self) -> Self {
        if let Self::Redis { problem, may_have_been_published: said @ false, .. } = &mut self {
            *problem += "; it may have been published, wholly or in part, so sending it again may add it twice";
            *said = true;
        }
        self
    }
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
fn is_transient_in_sql(error: &sqlx::Error) -> bool {
    // PostgreSQL's lost connections, serialization failures and deadlocks, too many connections, and restarts.
    const POSTGRES: [&str; 7] = ["080", "40001", "40P01", "53300", "57P01", "57P02", "57P03"];
    match error {
        sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut => true,
        sqlx::Error::Database(error) => error.code().is_some_and(|code| match code.len() {
            5 => POSTGRES.iter().any(|known| code.starts_with(known)),
            // SQLite's codes are shorter, and have BUSY or LOCKED in their lowest byte.
            _ => code.parse::<u32>().is_ok_and(|code| matches!(code & 0xff, 5 | 6)),
        }),
        _ => false,
    }
}

fn advice(failure: &str) -> &'static str {
    let is_missing = failure.contains("does not exist") || failure.contains("no such table");
    if is_missing && failure.contains("stream_runtime_") { "; call `sql::migrate` first" } else { "" }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
