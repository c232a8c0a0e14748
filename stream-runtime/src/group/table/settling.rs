//! Entries between their run and Redis's answer.

use std::time::Instant;

use super::{State, Table, first};
use crate::entry::EntryId;
use crate::group::job::{Action, Job, Place, Settlement};
use crate::store::group::Member;

/// The most that one command settles, so that it holds the server only briefly.
const MAX_ACKS: usize = 4096;
const MAX_SETTLEMENTS: usize = 512;

impl Table {
    #[inline]
    pub(super) fn settle(&self, state: &mut State, mut job: Job, action: Action) {
        let Place { lane, member } = job.place;
        if !self.leased {
            // What a stop cut short stays held, to be reported.
            if !matches!(action, Action::HandBack { .. }) {
                self.release(state, job.place, false);
            }
            return;
        }
        if matches!(action, Action::Acknowledge) && job.is_plain() {
            let acks = &mut state.lanes[lane].acks;
            acks.push(member.id);
            if acks.len() == 1 {
                self.lanes[lane].acks.notify_one();
            }
            return;
        }
        if let Some(hold) = state.held.get_mut(&job.place) {
            hold.started = None;
        }
        match action {
            Action::LetGo => self.release(state, job.place, false),
            Action::RunAlone => {
                job.alone = true;
                self.enqueue(state, job);
            }
            action => {
                state.lanes[lane].settlements.push(Settlement { job, action, in_doubt: false });
                self.lanes[lane].settlements.notify_one();
            }
        }
    }

    /// Ends a delivery. If a later one has come meanwhile, that takes its place.
    #[inline]
    pub(super) fn release(&self, state: &mut State, place: Place, finished: bool) {
        let Some(mut hold) = state.held.remove(&place) else { return };
        if let Some(key) = hold.chain.take() {
            self.unchain(state, place, &key, finished);
        }
        let Some(next) = hold.next.take() else {
            state.bytes -= hold.size;
            if !finished {
                self.released.notify_waiters();
            }
            return;
        };
        // What we have just done in Redis may have ended the later lease too.
        (hold.confirmed, hold.started) = (None, None);
        state.held.insert(place, hold);
        if finished {
            self.settle(state, *next, Action::Acknowledge);
        } else {
            self.enqueue(state, *next);
            self.work.notify_one();
        }
    }

    /// Lets go of entries that Redis has answered for. They are `finished` if they are pending no more.
    pub(in crate::group) fn settled(&self, places: impl IntoIterator<Item = Place>, finished: bool) {
        let state = &mut *self.state();
        places.into_iter().for_each(|place| self.release(state, place, finished));
        self.released.notify_waiters();
        self.offer_room(state, Instant::now());
    }

    pub(in crate::group) fn acknowledged(&self, lane: usize, ids: &[EntryId]) {
        self.settled(ids.iter().map(|&id| Place { lane, member: Member { replay: false, id } }), true);
    }

    pub(in crate::group) async fn acks(&self, lane: usize) -> Vec<EntryId> {
        self.until(&self.lanes[lane].acks, |state| first(&mut state.lanes[lane].acks, MAX_ACKS)).await
    }

    pub(in crate::group) async fn settlements(&self, lane: usize) -> Vec<Settlement> {
        let signal = &self.lanes[lane].settlements;
        self.until(signal, |state| first(&mut state.lanes[lane].settlements, MAX_SETTLEMENTS)).await
    }
}
