//! Asks Redis which entries may run, for a handler with `dedupe` or `order_by`. It does nothing for any other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::consume::group::contention::Contention;
use crate::consume::group::partition::Partition;
use crate::consume::group::state::{Borrower, Wakeup};
use crate::consume::job::Job;
use crate::consume::outage::until_ok;
use crate::report::EventKind;
use crate::retry::verdict::Verdict;
use crate::store::group::{DedupeCheck, OrderAnswer, OrderCheck, OrderQuestion, Owner, SCRIPT_PAGE, ticket};
use crate::store::{Cause, Result};

/// A suspect that runs for long has the permit, and must not hold up every entry that arrives meanwhile.
const PERMIT_PATIENCE: Duration = Duration::from_secs(1);
/// A page takes one round trip, so a distant server needs large ones. The store splits them into scripts.
const PAGE: usize = 4 * SCRIPT_PAGE;

pub(crate) async fn admit(partition: Arc<Partition>) {
    let (handler, state, index) = (&partition.group.handler, &partition.group.state, partition.index);
    let (mut contention, mut has_waiting_keys) = (Contention::default(), false);
    state.with(|state| state.handle_task_start(Borrower::Admission(index), Instant::now()));
    loop {
        let most = if has_waiting_keys { SCRIPT_PAGE } else { PAGE };
        let mut jobs = state.poll(Wakeup::Admission(index), |state| state.poll_admission(index, most)).await;
        until_ok!(handler, read_keys(&partition, &mut jobs)).await;
        let mut verdicts = Vec::from_iter(jobs.iter().map(|job| job.keys.is_none().then_some(Verdict::Release)));
        if partition.group.mode.rules.keeps_order {
            state.with(|state| state.handle_keys_read(&jobs));
            until_ok!(handler, check_order(&partition, &mut jobs, &mut verdicts, &mut has_waiting_keys)).await;
        }
        if let Some(window) = handler.options.dedupe {
            until_ok!(handler, check_duplicates(&partition, window, &mut jobs, &mut verdicts, &mut contention)).await;
        }
        state.with(|state| state.handle_admitted(index, jobs.into_iter().zip(verdicts), Instant::now()));
    }
}

/// Reading keys runs the codec, so a suspect's are read under its mark. A suspect that is no longer ours gets none.
async fn read_keys(Partition { group, origin, store, .. }: &Partition, jobs: &mut [Job]) -> Result<()> {
    let _permit = match jobs.iter().any(Job::is_suspect) {
        true => tokio::time::timeout(PERMIT_PATIENCE, group.context.suspect_permit.acquire()).await.ok(),
        false => None,
    };
    for job in jobs {
        let (entry_ref, lease) = (job.id.entry_ref, job.lease);
        if job.keys.is_none() && !job.is_suspect() {
            job.keys = Some(job.read_keys(&group.handler, origin));
        } else if job.keys.is_none() && store.write_record(entry_ref, lease, &job.marked_record()).await? {
            let keys = job.read_keys(&group.handler, origin);
            job.keys = store.write_record(entry_ref, lease, job.record.get_or_insert_default()).await?.then_some(keys);
        }
    }
    Ok(())
}

/// Hands back the entries that must wait behind an earlier one, and adds the waiting entries that may run now.
async fn check_order(
    partition: &Partition,
    jobs: &mut Vec<Job>,
    verdicts: &mut Vec<Option<Verdict>>,
    has_waiting_keys: &mut bool,
) -> Result<()> {
    let Partition { group, index, store, .. } = partition;
    let close = || group.state.with(|state| state.handle_close(*index));
    loop {
        // Mostly nothing waits, and then no key needs to be sent.
        let (epoch, (questions, bytes)) = group.state.with(|state| {
            let questions =
                if *has_waiting_keys { state.poll_order_questions(*index, jobs) } else { Default::default() };
            (state.gate.partitions[*index].epoch, questions)
        });
        let (asked, check) = (Instant::now(), store.check_order(epoch, &questions, bytes).await);
        // Followers in a lost reply are pending under our name, where only a new takeover finds them in order.
        if check.as_ref().is_err_and(|error| error.cause == Cause::Broken)
            && questions.iter().any(|it| it.most_followers > 0)
        {
            close();
        }
        match check? {
            OrderCheck::NotAlone => close(),
            OrderCheck::NothingWaits => *has_waiting_keys = false,
            OrderCheck::Answers(_) if !std::mem::replace(has_waiting_keys, true) => continue,
            OrderCheck::Answers(answers) => {
                let followers = apply_order(partition, &questions, answers, jobs, verdicts);
                jobs.extend(group.state.with(|state| state.handle_followers(*index, followers, asked)));
                verdicts.resize(jobs.len(), None);
            }
        }
        return Ok(());
    }
}

/// Returns the followers that came with the answers. None of them is a suspect.
fn apply_order(
    partition: &Partition,
    questions: &[OrderQuestion],
    answers: Vec<OrderAnswer>,
    jobs: &mut [Job],
    verdicts: &mut [Option<Verdict>],
) -> Vec<Job> {
    let mut answers: HashMap<_, _> = questions.iter().map(|question| Arc::clone(&question.key)).zip(answers).collect();
    for (job, verdict) in jobs.iter_mut().zip(verdicts) {
        let (id, Some(keys)) = (job.id.entry_ref.id, &mut job.keys) else { continue };
        let Some((key, answer)) = keys.order.as_ref().and_then(|key| answers.get_key_value(key)) else { continue };
        keys.stored_ticket = answer.with_tickets.binary_search(&id).is_ok().then(|| ticket(key, id));
        *verdict = answer.first_waiting.is_some_and(|first| first < id).then_some(Verdict::HAND_BACK);
    }
    let mut followers = Vec::new();
    for (key, answer) in answers.drain() {
        for claimed in answer.followers {
            let mut job = partition.claimed_job(Owner::Recovery, claimed);
            let mut keys = job.read_keys(&partition.group.handler, &partition.origin);
            (keys.order, keys.stored_ticket) = (Some(Arc::clone(&key)), Some(ticket(&key, job.id.entry_ref.id)));
            job.keys = Some(keys);
            followers.push(job);
        }
    }
    followers
}

/// Gives a verdict to each entry whose idempotency key has succeeded, or is held by another entry.
async fn check_duplicates(
    Partition { group, store, .. }: &Partition,
    window: Duration,
    jobs: &mut [Job],
    verdicts: &mut [Option<Verdict>],
    contention: &mut Contention,
) -> Result<()> {
    let needs_check =
        |(job, verdict): &(&mut Job, &mut Option<_>)| verdict.is_none() && job.idempotency_key().is_some();
    let mut undecided: Vec<_> = jobs.iter_mut().zip(verdicts).filter(needs_check).collect();
    // Of two copies the earlier must get the key, since with `order_by` the later one cannot run before it.
    undecided.sort_by_key(|(job, _)| job.id.entry_ref);
    let keys: Vec<_> =
        undecided.iter().filter_map(|(job, _)| Some((job.id.entry_ref, job.idempotency_key()?))).collect();
    let (checks, now) = (store.check_duplicates(&keys, window).await?, Instant::now());
    for ((_, key), check) in keys.iter().zip(&checks) {
        contention.note(key, matches!(check, DedupeCheck::Contested(_)), now);
    }
    for ((job, verdict), check) in undecided.iter_mut().zip(checks).filter(|(_, check)| *check != DedupeCheck::New) {
        // The entry does not hold its key, so its settlement must neither write nor prolong the key's record.
        let key = job.keys.as_mut().and_then(|keys| keys.idempotency.take()).unwrap_or_default();
        if let DedupeCheck::Contested(delay) = check {
            **verdict = Some(Verdict::HandBack { delay: delay.max(contention.wait(&key, now)), started: false });
        } else {
            **verdict = Some(Verdict::Duplicate);
            group.handler.reporter.emit(EventKind::Duplicate { id: job.entry.id() });
        }
    }
    Ok(())
}
