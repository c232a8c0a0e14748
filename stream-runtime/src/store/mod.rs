//! The only code that speaks Redis.

pub(crate) mod admin;
mod connect;
pub(crate) mod cursor;
mod error;
pub(crate) mod gate;
pub(crate) mod group;
pub(crate) mod keys;
mod migrate;
pub(crate) mod partitions;
pub(crate) mod poll;
mod prefix;
mod publish;
pub(crate) mod read;
mod reply;
mod reply_limit;
pub(crate) mod schedule;
mod script;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use self::admin::*;
pub use self::connect::options::{ConnectOptions, Credentials};
pub(crate) use self::connect::pool::Receipt;
pub(crate) use self::connect::pool::Store;
pub(crate) use self::connect::replicas::Patience;
pub(crate) use self::cursor::*;
pub(crate) use self::error::{Cause, StoreError};
pub(crate) use self::gate::*;
pub(crate) use self::group::*;
pub(crate) use self::keys::{Keys, LimitKeys};
pub(crate) use self::partitions::{MAX_PARTITIONS, Partition};
pub(crate) use self::poll::*;
pub(crate) use self::prefix::Prefix;
pub(crate) use self::read::*;
pub(crate) use self::reply_limit::ReplyLimit;
pub(crate) use self::schedule::*;

/// The most ids, keys or values in one command. ElastiCache Serverless takes 3,999 arguments, with the command's own.
pub(crate) const MAX_ARGUMENTS: usize = 3990;

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

/// Whole milliseconds, at most a century's, which Lua still adds exactly.
fn millis(duration: std::time::Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).min(100 * 365 * 86_400_000) as u64
}
