//! The held entries of one key, in id order. Nothing here does I/O.

use smallvec::SmallVec;

use crate::entry::EntryId;

enum Link<J> {
    /// Redis is being asked about it. It is `overtaken` if an earlier one has gone to wait since.
    Asking {
        overtaken: bool,
    },
    Following(Box<J>),
    Running,
    /// It is being settled without a run.
    Leaving,
}

pub(super) struct Chain<J> {
    /// Most keys have one entry at a time, which then needs no allocation.
    links: SmallVec<[(EntryId, Link<J>); 1]>,
    running: bool,
    /// Whether an entry has gone to wait in Redis since the last question about this key.
    has_evicted: bool,
    /// How many entries have finished since followers last crowded the state.
    pub(super) finished: usize,
}

impl<J> Default for Chain<J> {
    fn default() -> Self {
        Self { links: SmallVec::new(), running: false, has_evicted: false, finished: 0 }
    }
}

impl<J> Chain<J> {
    pub(super) fn len(&self) -> usize {
        self.links.len()
    }

    fn place(&self, id: EntryId) -> usize {
        self.links.partition_point(|(other, _)| *other < id)
    }

    fn find(&self, id: EntryId) -> Option<usize> {
        Some(self.place(id)).filter(|at| self.links.get(*at).is_some_and(|(other, _)| *other == id))
    }

    pub(super) fn insert(&mut self, id: EntryId) {
        self.links.insert(self.place(id), (id, Link::Asking { overtaken: false }));
    }

    /// The same for an entry that came with the answer to the last question.
    pub(super) fn insert_answered(&mut self, id: EntryId) {
        self.links.insert(self.place(id), (id, Link::Asking { overtaken: self.has_evicted }));
    }

    /// Returns the last admitted entry before this one. All that waited in Redis before that entry are in the chain.
    pub(super) fn begin_question(&mut self, id: EntryId) -> Option<EntryId> {
        self.has_evicted = false;
        let mut earlier = self.links[..self.place(id)].iter();
        earlier.rfind(|(_, link)| matches!(link, Link::Following(_) | Link::Running)).map(|(id, _)| *id)
    }

    /// Takes an entry that Redis has admitted. Returns it if it may run now, and as an error if an earlier one has gone
    /// to wait in Redis since.
    pub(super) fn admit(&mut self, id: EntryId, job: J) -> Result<Option<J>, J> {
        match self.find(id).map(|at| (at, &mut self.links[at].1)) {
            Some((0, link @ Link::Asking { overtaken: false })) if !self.running => {
                (*link, self.running) = (Link::Running, true);
                Ok(Some(job))
            }
            Some((_, link @ Link::Asking { overtaken: false })) => {
                *link = Link::Following(Box::new(job));
                Ok(None)
            }
            _ => Err(job),
        }
    }

    /// The entry that may run now.
    pub(super) fn start_first(&mut self) -> Option<J> {
        let (_, link) = self.links.first_mut().filter(|_| !self.running)?;
        let job = link.take(Link::Running)?;
        self.running = true;
        Some(job)
    }

    /// An entry that is not finished waits in Redis now, and this returns the followers that must wait behind it.
    pub(super) fn remove(&mut self, id: EntryId, is_finished: bool) -> Vec<J> {
        let Some(at) = self.find(id) else { return Vec::new() };
        if let (_, Link::Running) = self.links.remove(at) {
            self.running = false;
        }
        self.finished += usize::from(is_finished);
        if is_finished { Vec::new() } else { self.evict_from(at) }
    }

    /// Removes and returns every follower from this position on.
    pub(super) fn evict_from(&mut self, from: usize) -> Vec<J> {
        self.has_evicted = true;
        let evict = |(_, link): &mut (_, Link<J>)| {
            if let Link::Asking { overtaken } = link {
                *overtaken = true;
            }
            link.take(Link::Leaving)
        };
        self.links[from..].iter_mut().filter_map(evict).collect()
    }
}

impl<J> Link<J> {
    fn take(&mut self, next: Self) -> Option<J> {
        if !matches!(self, Self::Following(_)) {
            return None;
        }
        if let Self::Following(job) = std::mem::replace(self, next) { Some(*job) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(n: u64) -> EntryId {
        EntryId::new(n, 0)
    }

    fn chain_of(cleared: &[u64], asking: &[u64]) -> Chain<u64> {
        let mut chain = Chain::default();
        cleared.iter().chain(asking).for_each(|n| chain.insert(id(*n)));
        cleared.iter().for_each(|n| _ = chain.admit(id(*n), *n).unwrap());
        chain
    }

    #[test]
    fn entries_start_in_id_order_and_one_at_a_time() {
        let mut chain = chain_of(&[], &[3, 2]);
        assert_eq!([3, 2].map(|n| chain.admit(id(n), n)), [Ok(None), Ok(Some(2))]);
        chain.insert(id(1));
        assert_eq!((chain.admit(id(1), 1), chain.start_first()), (Ok(None), None));
        assert_eq!((chain.remove(id(2), true), chain.start_first()), (vec![], Some(1)));
    }

    #[test]
    fn an_entry_that_goes_to_wait_takes_all_later_ones_with_it_even_those_cleared_meanwhile() {
        let mut chain = chain_of(&[1, 2], &[3]);
        assert_eq!((chain.start_first(), chain.remove(id(1), false)), (None, vec![2]));
        assert_eq!((chain.admit(id(3), 3), chain.start_first()), (Err(3), None));
    }

    #[test]
    fn a_question_starts_after_the_last_admitted_entry_and_an_eviction_since_outdates_its_answer() {
        let mut chain = chain_of(&[1, 2], &[3, 4]);
        assert_eq!([1, 2, 4].map(|n| chain.begin_question(id(n))), [None, Some(id(1)), Some(id(2))]);
        chain.insert_answered(id(5));
        assert_eq!((chain.admit(id(5), 5), chain.remove(id(9), false), chain.len()), (Ok(None), vec![], 5));
        assert_eq!(chain.remove(id(3), false), [5]);
        chain.insert_answered(id(6));
        assert_eq!((chain.admit(id(6), 6), chain.remove(id(1), true), chain.finished), (Err(6), vec![], 1));
    }
}
