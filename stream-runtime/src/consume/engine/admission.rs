//! A page of entries about which Redis is asked before they may run, and what its answers mean for each.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::contention::Contention;
use super::job::{Job, JobKeys};
use crate::retry::verdict::{Verdict, WaitCause};
use crate::store::{DedupeCheck, EntryRef, Lease, OrderAnswer, OrderQuestion};

/// Each entry, with the verdict that it gets in place of a run if there is one.
#[derive(Default)]
pub(crate) struct Page(pub(crate) Vec<(Job, Option<Verdict>)>);

impl Page {
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.0.iter().map(|(job, _)| job)
    }

    /// Hands back the entries that must wait behind an earlier one. Returns the waiting entries that came with the
    /// answers. None of those is a suspect, so `read_keys` may run the codec.
    pub(crate) fn apply_order(
        &mut self,
        partition: usize,
        questions: &[OrderQuestion],
        answers: Vec<OrderAnswer>,
        read_keys: impl Fn(&Job) -> Box<JobKeys>,
    ) -> Vec<Job> {
        let by_key = HashMap::<_, _>::from_iter(questions.iter().map(|question| &question.key).zip(&answers));
        for (job, verdict) in &mut self.0 {
            let (id, Some(answer)) = (job.id.entry_ref.id, job.lane().and_then(|key| by_key.get(key))) else {
                continue;
            };
            *verdict = answer
                .first_waiting
                .is_some_and(|first| first < id)
                .then_some(Verdict::hand_back(WaitCause::BehindKey));
        }
        let mut followers = Vec::new();
        for (OrderQuestion { key, .. }, answer) in questions.iter().zip(answers) {
            for job in answer.followers.into_iter().map(|claimed| Job::claimed(partition, Lease::FROM_ROOM, claimed)) {
                let mut keys = read_keys(&job);
                (keys.key, keys.is_ordered) = (Some(Arc::clone(key)), true);
                followers.push(Job { keys: Some(keys), ..job });
            }
        }
        followers
    }

    /// The entries that would run, each with its idempotency key. Of two copies the earlier must come first and get the
    /// key, since with `order_by` the later one cannot run before it.
    pub(crate) fn idempotency_keys(&self) -> Vec<(EntryRef, &str)> {
        let undecided = self.0.iter().filter(|(_, verdict)| verdict.is_none());
        let mut keys =
            Vec::from_iter(undecided.filter_map(|(job, _)| Some((job.id.entry_ref, job.idempotency_key()?))));
        keys.sort_unstable();
        keys
    }

    /// Gives a verdict to each entry whose idempotency key has succeeded, or is held by another entry. `checks` answers
    /// [`Self::idempotency_keys`].
    pub(crate) fn apply_duplicates(&mut self, checks: Vec<DedupeCheck>, contention: &mut Contention, now: Instant) {
        let mut asked = Vec::from_iter(
            self.0.iter_mut().filter(|(job, verdict)| verdict.is_none() && job.idempotency_key().is_some()),
        );
        asked.sort_by_key(|(job, _)| job.id.entry_ref);
        for ((job, _), check) in asked.iter_mut().zip(&checks) {
            job.keys.iter_mut().for_each(|keys| keys.has_steps = *check == DedupeCheck::HasSteps);
            contention.note(job.idempotency_key().unwrap_or_default(), matches!(check, DedupeCheck::Contested(_)), now);
        }
        let may_run = |check: &DedupeCheck| matches!(check, DedupeCheck::New | DedupeCheck::HasSteps);
        for ((job, verdict), check) in asked.into_iter().zip(checks).filter(|(_, check)| !may_run(check)) {
            // The entry does not hold its key, so its settlement must neither write nor prolong the key's record.
            let key = job.keys.as_mut().and_then(|keys| keys.idempotency.take()).unwrap_or_default();
            *verdict = Some(match check {
                DedupeCheck::Contested(delay) => {
                    Verdict::Wait { delay: delay.max(contention.wait(&key, now)), cause: WaitCause::BehindCopy }
                }
                _ => Verdict::Duplicate,
            });
        }
    }
}
