//! Lets ordered keys catch up: holds the reader back while it would fill their queues in Redis faster than they empty.
//!
//! A new entry of a key that has entries waiting in Redis must wait there too, which costs many times as much as
//! running it at once. Left in the stream, it costs nothing.

/// For each new entry that goes to wait in Redis, this many must come back and finish.
const FINISHED_FOR_EACH: usize = 8;
/// Each entry that comes back lets this many new ones count, up to the most that reads in flight can bring.
const COUNTED_FOR_EACH: usize = 64;
const MAX_COUNTED: usize = 16_384;
const MAX_OWED: usize = 1024;
/// Keys that finish fewer entries than this between two checks are slow, and must not hold up other keys.
const FAST: usize = 100;

#[derive(Default)]
pub(super) struct CatchUp {
    /// How many waiting entries must still finish.
    owed: usize,
    /// How many more new entries may add to that.
    countable: usize,
    finished_since_check: usize,
}

impl CatchUp {
    #[inline]
    pub(super) fn holds_reader(&self) -> bool {
        self.owed >= MAX_OWED
    }

    /// These new entries go to wait in Redis. That counts only while earlier ones are coming back.
    pub(super) fn blocked(&mut self, entries: usize) {
        let counted = entries.min(self.countable);
        self.countable -= counted;
        self.owed += FINISHED_FOR_EACH * counted;
    }

    /// An entry that had waited in Redis has finished.
    pub(super) fn finished(&mut self) {
        self.owed = self.owed.saturating_sub(1);
        self.countable = (self.countable + COUNTED_FOR_EACH).min(MAX_COUNTED);
        self.finished_since_check += 1;
    }

    pub(super) fn begin_check(&mut self) {
        self.finished_since_check = 0;
    }

    pub(super) fn end_check(&mut self) {
        if self.finished_since_check < FAST {
            (self.owed, self.countable) = (0, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reader_waits_only_for_keys_that_are_coming_back_quickly() {
        let mut catch_up = CatchUp::default();
        catch_up.blocked(100_000);
        assert!(!catch_up.holds_reader());
        (0..100).for_each(|_| catch_up.finished());
        catch_up.blocked(1000);
        catch_up.end_check();
        assert!(catch_up.holds_reader());
        catch_up.begin_check();
        catch_up.end_check();
        assert!(!catch_up.holds_reader());
    }

    #[test]
    fn each_entry_that_comes_back_lets_64_new_ones_count_and_eight_must_finish_for_each() {
        let mut catch_up = CatchUp::default();
        (0..3).for_each(|_| catch_up.finished());
        [100, 1000, 1000].into_iter().for_each(|entries| catch_up.blocked(entries));
        let until_released = (1..9999).find(|_| {
            catch_up.finished();
            !catch_up.holds_reader()
        });
        assert_eq!(until_released, Some(3 * 64 * 8 - MAX_OWED + 1));
    }
}
