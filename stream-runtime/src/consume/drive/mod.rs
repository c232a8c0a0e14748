//! The I/O of each kind of consumer, and the supervisor that runs their tasks. Nothing here decides about an entry.

mod cancellations;
pub(crate) mod channel;
pub(crate) mod context;
pub(crate) mod cursor;
pub(crate) mod flow;
mod forwarder;
pub(crate) mod group;
mod mover;
pub(crate) mod outage;
mod stream;
pub(crate) mod supervisor;
#[cfg(feature = "cron")]
mod ticker;
mod upkeep;
