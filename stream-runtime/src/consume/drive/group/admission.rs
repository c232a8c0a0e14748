//! Asks Redis which entries may run, for a handler with `dedupe` or `order_by`. It does nothing for any other.

use std::sync::Arc;
use std::time::Instant;

use super::partition::Partition;
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::{Borrower, Contention, Job, Page, Wakeup};
use crate::report::EventKind;
use crate::retry::verdict::Verdict;
use crate::store::{Cause, OrderCheck, Result, SCRIPT_PAGE};

/// A page takes one round trip, so a distant server needs large ones. The store splits them into scripts.
const PAGE: usize = 4 * SCRIPT_PAGE;

pub(super) async fn admit(partition: Arc<Partition>) {
    let (handler, engine, index) = (&partition.group.handler, &partition.group.engine, partition.index);
    let (mut contention, mut has_waiting_keys) = (Contention::default(), false);
    engine.with(|engine| engine.handle_task_start(Borrower::Admission(index), Instant::now()));
    loop {
        let most = if has_waiting_keys { SCRIPT_PAGE } else { PAGE };
        let mut page = engine.poll(Wakeup::Admission(index), |engine| engine.poll_admission(index, most)).await;
        until_ok!(handler, read_keys(&partition, &mut page)).await;
        engine.with(|engine| engine.handle_keys_read(&mut page));
        if partition.store.terms.keeps_order {
            until_ok!(handler, check_order(&partition, &mut page, &mut has_waiting_keys)).await;
        }
        if partition.store.terms.dedupe.is_some() {
            let keys = page.idempotency_keys();
            let checks = until_ok!(handler, partition.store.check_duplicates(&keys)).await;
            page.apply_duplicates(checks, &mut contention, Instant::now());
            let duplicates = page.0.iter().filter(|(_, verdict)| *verdict == Some(Verdict::Duplicate));
            duplicates.for_each(|(job, _)| handler.reporter.emit(EventKind::Duplicate { id: job.entry.id() }));
        }
        engine.with(|engine| engine.handle_admitted(index, page, Instant::now()));
    }
}

/// Reading keys runs the codec, so a suspect's are read under its mark. A suspect that is no longer ours gets none.
async fn read_keys(partition @ Partition { group, .. }: &Partition, page: &mut Page) -> Result<()> {
    let _permit = if page.jobs().any(Job::is_suspect) { group.permit_to_decode().await } else { None };
    for (job, _) in page.0.iter_mut().filter(|(job, _)| job.keys.is_none()) {
        if !job.is_suspect() {
            job.keys = Some(group.pipeline().read_keys(job));
            continue;
        }
        let marked = job.marked_record();
        if partition.store_record(job, &marked).await? {
            job.keys = Some(group.pipeline().read_keys(job));
            let is_ours = partition.store_record(job, &job.record.clone().unwrap_or_default()).await;
            job.keys.take_if(|_| !matches!(is_ours, Ok(true)));
            is_ours?;
        }
    }
    Ok(())
}

/// Hands back the entries that must wait behind an earlier one, and adds the waiting entries that may run now.
async fn check_order(partition: &Partition, page: &mut Page, has_waiting_keys: &mut bool) -> Result<()> {
    let Partition { group, index, store, .. } = partition;
    let close = || group.engine.with(|engine| engine.handle_close(*index));
    loop {
        // Mostly nothing waits, and then no key needs to be sent.
        let (epoch, (questions, bytes)) = group.engine.with(|engine| {
            let questions =
                if *has_waiting_keys { engine.poll_order_questions(*index, page) } else { Default::default() };
            (engine.gate.epoch(*index), questions)
        });
        let (asked, check) = (Instant::now(), store.check_order(epoch, &questions, bytes).await);
        // Followers in a lost reply are leased to us, where only a new takeover finds them in order.
        if check.as_ref().is_err_and(|error| error.cause == Cause::Broken)
            && questions.iter().any(|it| it.most_followers > 0)
        {
            close();
        }
        match check? {
            OrderCheck::NotAlone => close(),
            OrderCheck::NothingWaits => *has_waiting_keys = false,
            OrderCheck::Answers(..) if !std::mem::replace(has_waiting_keys, true) => continue,
            OrderCheck::Answers(answers, lost) => {
                partition.report_lost(&lost);
                let followers = page.apply_order(*index, &questions, answers, |job| group.pipeline().read_keys(job));
                group.engine.with(|engine| engine.handle_followers(page, followers, asked));
            }
        }
        return Ok(());
    }
}
