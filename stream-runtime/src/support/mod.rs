//! Small tools that know nothing of streams: text, locks, pauses, the stop signal, and the guard around a user's code.

pub(crate) mod backoff;
pub(crate) mod stop;
pub(crate) mod sync;
pub(crate) mod text;
pub(crate) mod user_code;

pub(crate) use self::backoff::Backoff;
pub(crate) use self::stop::{STOP_PATIENCE, Stop};
pub(crate) use self::sync::{OnDrop, lock, next_tick};
pub(crate) use self::user_code::{GuardedFuture, guarded};
