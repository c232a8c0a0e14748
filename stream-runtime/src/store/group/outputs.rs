//! Adds a run's outputs in the script that settles its entries.

use rustc_hash::FxHashMap;

use super::settle::keys_of;
use super::{Completion, GroupStore, LastCopy};
use crate::codec::{Destination, Outputs};
use crate::store::keys::ScheduleKeys;
use crate::store::reply::replies;
use crate::store::script::{Argument, Call, List, scripts};
use crate::store::{Result, keys};
use crate::support::text;

pub(crate) struct RunWithOutputs<'a> {
    /// Its entry, or those of its batch.
    pub(crate) completions: Vec<Completion<'a>>,
    pub(crate) outputs: &'a Outputs,
    /// What its entries have to tell their parents.
    pub(crate) reports: Outputs,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct OutputRules {
    /// Retention waits for these entries, so a server over its memory limit gains by their being settled.
    pub(crate) frees_memory: bool,
    /// Whether entries count although they have vanished.
    pub(crate) last_copies: LastCopy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RunStatus {
    /// Its outputs are added or staged, and its entries are acknowledged.
    Counts,
    /// Only some entries of its batch are still pending, so nothing has changed.
    PartlyPending,
    /// Its entries have been settled before.
    Late,
    /// Its entries are not pending, and some are not in their stream either. Redis cannot tell whether they were settled.
    Gone,
}

replies!(RunStatus: |reply| [Self::Counts, Self::PartlyPending, Self::Late, Self::Gone].get(reply.number::<usize>()?).copied(););

/// A stream, its scheduled messages, or the signals of one of its groups.
struct Target {
    stream: String,
    /// The first is its name.
    keys: Vec<String>,
    /// The field under which its outputs are staged.
    field: &'static str,
    /// Whether the settling script may write to it.
    is_direct: bool,
}

/// Where some outputs go, numbered from 1 in the order of `list`. It is what `outputs.lua` takes.
pub(in crate::store) struct Targets<'a> {
    keys: &'a keys::Keys,
    frees_memory: bool,
    list: Vec<Target>,
    /// By a stream's short name.
    numbers: FxHashMap<(&'a str, Destination<'a>), usize>,
}

impl<S> Argument<S> for Targets<'_> {
    fn add_to(&self, call: &mut Call, store: &S) {
        (self.frees_memory, text::random_id(), self.list.len())
            .add_to(call.key(&self.keys.staged).key(&self.keys.staging), store);
        for Target { keys, field, is_direct, .. } in &self.list {
            let name = &keys[0];
            call.key(self.keys.staging_stream(name)).key(is_direct.then_some(keys));
            (name, is_direct, field).add_to(call, store);
        }
    }
}

/// What `take_outputs()` takes.
pub(in crate::store) struct OutputList<'a>(
    pub(in crate::store) &'a Targets<'a>,
    pub(in crate::store) &'a [&'a Outputs],
);

impl<S> Argument<S> for OutputList<'_> {
    fn add_to(&self, call: &mut Call, store: &S) {
        let (targets, messages) = (self.0, self.1.iter().flat_map(|outputs| &outputs.messages));
        call.arg(2 * self.1.iter().map(|outputs| outputs.messages.len()).sum::<usize>());
        for (stream, action) in messages {
            (targets.numbers.get(&(stream, action.destination())), action).add_to(call, store);
        }
    }
}

/// For each run: its entries, their idempotency keys if the group deduplicates, and its outputs.
struct Runs<'a>(&'a Targets<'a>, &'a [RunWithOutputs<'a>]);

impl Argument<GroupStore> for Runs<'_> {
    fn add_to(&self, call: &mut Call, store: &GroupStore) {
        for RunWithOutputs { completions, outputs, reports } in self.1 {
            call.arg(completions.len());
            completions.iter().for_each(|completion| completion.entry_ref.add_to(call, store));
            if store.terms.dedupe.is_some() {
                List(&keys_of(completions)).add_to(call, store);
            }
            OutputList(self.0, &[outputs, reports]).add_to(call, store);
        }
    }
}

scripts! { impl GroupStore;
    fn settle_runs(targets: &Targets<'_>,  last_copies: LastCopy, runs: Runs<'_>)
        -> (Vec<RunStatus>, bool) = "group/complete_with_outputs" with pending, room, old_records, dedupe, holders, lookup, progress, schedule, signals, outputs;
}

impl<'a> Targets<'a> {
    pub(in crate::store) async fn of(
        outputs: &[&'a Outputs],
        GroupStore { store, keys, .. }: &'a GroupStore,
        frees_memory: bool,
    ) -> Self {
        let mut targets = Self { keys, frees_memory, list: Vec::new(), numbers: FxHashMap::default() };
        for (name, action) in outputs.iter().flat_map(|outputs| &outputs.messages) {
            targets.numbers.entry((name, action.destination())).or_insert_with(|| {
                let stream = store.prefix().full(name);
                let (field, keys) = match action.destination() {
                    Destination::Stream => ("fields", vec![stream.clone()]),
                    Destination::Schedule => {
                        ("change", ScheduleKeys::new(&stream).for_script().map(str::to_owned).into())
                    }
                    Destination::SignalsOf(group) => {
                        ("signal", keys::signal_keys(&keys::Keys::new(&stream, group, None).signals))
                    }
                };
                targets.list.push(Target { stream, keys, field, is_direct: false });
                targets.list.len()
            });
        }
        for Target { stream, is_direct, .. } in &mut targets.list {
            // If the number of partitions is wrong, the outputs are staged, and forwarding reports that.
            *is_direct = (!store.is_cluster() || keys::slot(stream) == keys.slot)
                && store.check_partition_count(stream).await.is_ok();
        }
        targets
    }

    /// If Redis may have refused a script for a target's sake, this stages all outputs, and says to send it again.
    pub(in crate::store) fn stage_all_after<T>(&mut self, answer: &Result<T>) -> bool {
        let is_refused = answer.as_ref().is_err_and(|error| matches!(error.code(), "NOPERM" | "CROSSSLOT"));
        let direct = self.list.iter_mut().filter(|target| is_refused && target.is_direct);
        direct.map(|target| target.is_direct = false).count() > 0
    }
}

impl GroupStore {
    /// Returns each run's status, and whether any output was staged.
    pub(crate) async fn complete_with_outputs(
        &self,
        runs: &[RunWithOutputs<'_>],
        rules: OutputRules,
    ) -> Result<(Vec<RunStatus>, bool)> {
        let mut targets = Targets::of(
            &Vec::from_iter(runs.iter().flat_map(|run| [run.outputs, &run.reports])),
            self,
            rules.frees_memory,
        )
        .await;
        loop {
            let answer = self.settle_runs(&targets, rules.last_copies, Runs(&targets, runs)).await;
            if !targets.stage_all_after(&answer) {
                return answer;
            }
        }
    }
}
