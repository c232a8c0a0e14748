//! Settles the runs that have outputs.

use std::time::Instant;

use futures_util::future::join_all;

use crate::codec::{ChildOutcome, Outputs};
use crate::consume::drive::group::partition::Partition;
use crate::consume::engine::{Job, Settlement};
use crate::report::EventKind;
use crate::retry::verdict::{Verdict, WaitCause};
use crate::store::{LastCopy, OutputRules, Result, RunStatus, RunWithOutputs, SCRIPT_PAGE, StoreError};

/// Returns the settlements of each script, and if it has run, the status of each.
pub(super) async fn complete(
    partition: &Partition,
    settlements: Vec<Settlement>,
) -> Vec<(Vec<Settlement>, Result<Vec<RunStatus>>)> {
    let complete_one_script = async |script: Vec<Settlement>| {
        let statuses = match settle_runs(partition, &script).await {
            Ok(statuses) => statuses.into_iter().chain(std::iter::repeat(RunStatus::PartlyPending)),
            Err(error) => return (script, Err(error)),
        };
        let mut status_of_each = Vec::with_capacity(script.len());
        for (run, status) in script.chunk_by(Settlement::is_of_same_run).zip(statuses) {
            report(partition, run, status);
            status_of_each.extend(run.iter().map(|_| status));
        }
        partition.note_left_room(&script);
        (script, Ok(status_of_each))
    };
    join_all(Vec::from_iter(in_scripts(settlements).into_iter().map(&complete_one_script))).await
}

/// For an entry that must run again, since others of its batch have been settled elsewhere.
pub(super) fn run_again(partition: &Partition, settlement: Settlement) -> Settlement {
    // If it has vanished, an earlier holder may have settled it, and then it must not wait.
    let in_doubt = !is_only_ours(partition, std::slice::from_ref(&settlement));
    Settlement { verdict: Verdict::hand_back(WaitCause::Interrupted), in_doubt, ..settlement }
}

fn output_count(settlement: &Settlement) -> usize {
    if let Verdict::Publish(outputs) = &settlement.verdict { outputs.messages.len() } else { 0 }
}

/// Splits the settlements so that each script is short, and no run is split.
fn in_scripts(settlements: Vec<Settlement>) -> Vec<Vec<Settlement>> {
    let (mut scripts, mut script, mut work) = (Vec::new(), Vec::<Settlement>::new(), 0);
    for settlement in settlements {
        if !script.last().is_some_and(|last| last.is_of_same_run(&settlement)) {
            if work > 0 && work + output_count(&settlement) >= 2 * SCRIPT_PAGE {
                scripts.push(std::mem::take(&mut script));
                work = 0;
            }
            work += output_count(&settlement);
        }
        work += 1;
        script.push(settlement);
    }
    scripts.extend((work > 0).then_some(script));
    scripts
}

async fn settle_runs(partition: &Partition, settlements: &[Settlement]) -> Result<Vec<RunStatus>> {
    let runs = Vec::from_iter(settlements.chunk_by(Settlement::is_of_same_run));
    let mut statuses = send(partition, &runs, LastCopy::default()).await?;
    let is_last_copy = |at: &usize| statuses.get(*at) == Some(&RunStatus::Gone) && is_only_ours(partition, runs[*at]);
    let last_copies = Vec::from_iter((0..runs.len()).filter(is_last_copy));
    if !last_copies.is_empty() {
        let gone = Vec::from_iter(last_copies.iter().map(|at| runs[*at]));
        let may_be_undone = partition
            .group
            .engine
            .with(|engine| gone.iter().any(|run| partition.last_copy(&run[0], engine).may_be_undone));
        let again =
            send(partition, &gone, LastCopy { is_surely_ours: true, may_be_undone, may_be_settled_elsewhere: false })
                .await;
        // After an error all runs are sent again, and those that count already must then not pass for last copies.
        let again = again.map_err(StoreError::in_doubt)?;
        last_copies.into_iter().zip(again).for_each(|(at, status)| statuses[at] = status);
    }
    Ok(statuses)
}

/// Whether nobody else can have settled these entries: no other worker has had them before, or can have them now.
fn is_only_ours(Partition { group, .. }: &Partition, run: &[Settlement]) -> bool {
    run.iter().all(|Settlement { job, in_doubt, .. }| {
        !in_doubt
            && !job.was_abandoned()
            && group.engine.with(|engine| engine.ledger.last_copy(job.id, Instant::now()).is_surely_ours)
    })
}

async fn send(partition: &Partition, runs: &[&[Settlement]], last_copies: LastCopy) -> Result<Vec<RunStatus>> {
    let Partition { group, store, stream, .. } = partition;
    let runs = Vec::from_iter(runs.iter().filter_map(|run| {
        let Verdict::Publish(outputs) = &run[0].verdict else { return None };
        let mut completions = Vec::from_iter(run.iter().map(|settlement| settlement.job.completion()));
        completions.sort_unstable_by_key(|completion| completion.entry_ref);
        let outcome = |job: &Job| {
            if job.keys.as_ref().is_some_and(|keys| keys.is_skipped) {
                ChildOutcome::Cancelled
            } else {
                ChildOutcome::Succeeded
            }
        };
        let reports = Outputs::reports(&store.keys.group, run.iter().map(|it| (&it.job.entry, outcome(&it.job))));
        Some(RunWithOutputs { completions, outputs, reports })
    }));
    let rules = OutputRules { frees_memory: group.handler.options.has_retention(), last_copies };
    let (statuses, has_staged) = store.complete_with_outputs(&runs, rules).await?;
    stream.forwarder.wake_if(has_staged);
    Ok(statuses)
}

fn report(Partition { group, .. }: &Partition, run: &[Settlement], status: RunStatus) {
    let (id, count, reporter) = (run[0].job.entry.id(), output_count(&run[0]), &group.handler.reporter);
    match status {
        RunStatus::Counts => reporter.published(count),
        // Most likely our own earlier try has settled it.
        RunStatus::Late if run[0].in_doubt => {}
        _ if count == 0 => {}
        _ => reporter.emit(EventKind::OutputsDropped { id, count, is_entry_gone: status == RunStatus::Gone }),
    }
}
