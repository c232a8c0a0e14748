//! The I/O around a group's state, in the order in which an entry meets it: the reader or the recovery, admission, the
//! executor, and the settler. The heartbeat, the breaker's trials and the turns of `fair_by` run beside them.

pub(super) mod admission;
pub(super) mod executor;
pub(super) mod heartbeat;
pub(super) mod reader;
pub(super) mod recovery;
pub(super) mod settler;
pub(super) mod sweep;
#[cfg(test)]
mod tests;
pub(super) mod trials;
pub(super) mod turns;
