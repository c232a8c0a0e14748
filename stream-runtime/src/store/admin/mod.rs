//! What operating tools ask of Redis. No reply here grows with a stream's length.

mod erasure;
mod figures;
mod group;
mod keys;
mod letters;
mod ranges;
mod servers;
mod stream;

pub(crate) use self::figures::{FOREIGN_SILENCE, Figures, Survey};
pub(crate) use self::group::{BUSIEST_KEYS, GateFacts, GroupFacts, RoomRecord};
pub use self::keys::{KeyCount, KeyWait};
pub(crate) use self::letters::{LetterAction, Removed};
pub(crate) use self::servers::{Replication, ServerFacts};
pub use self::stream::Trimmed;
pub(crate) use self::stream::{GroupRow, Lag, StreamFacts};

/// How many entries to ask for next, so that a page has about 256 KiB whatever their size.
pub(crate) fn next_page_size(entries: usize, bytes: usize) -> usize {
    (entries.saturating_mul(256 << 10) / bytes.max(1)).min(entries * 8).clamp(1, 512)
}
