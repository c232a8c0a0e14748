//! The only code that speaks Redis.

pub(crate) mod admin;
mod connect;
pub(crate) mod cursor;
mod error;
pub(crate) mod gate;
pub(crate) mod group;
pub(crate) mod keys;
pub(crate) mod partitions;
mod prefix;
mod publish;
pub(crate) mod read;
mod reply;
mod reply_limit;
pub(crate) mod schedule;
mod script;
#[cfg(test)]
pub(crate) mod tests;

pub use self::connect::options::{ConnectOptions, Credentials};
pub(crate) use self::connect::pool::Store;
pub(crate) use self::error::{Cause, StoreError};
pub(crate) use self::prefix::Prefix;
pub(crate) use self::reply_limit::ReplyLimit;

/// The most ids, keys or values in one command. ElastiCache Serverless takes 3,999 arguments, with the command's own.
pub(crate) const MAX_ARGUMENTS: usize = 3990;

pub(crate) type Result<T> = std::result::Result<T, StoreError>;
