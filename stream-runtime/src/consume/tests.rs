//! The rules that every consumer shares.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use super::engine::{Job, JobId};
use super::run::{Driver, Pipeline};
use crate::delivery::Origin;
use crate::handler::callable::{Bound, Decoder, boxed};
use crate::handler::{Fault, Handler, Outcome};
use crate::report::Reporter;
use crate::retry::verdict::{FailureRecord, Verdict};
use crate::store::group::{EntryRef, Lease};
use crate::store::tests::{entry_ref, id};
use crate::support::stop::Stop;
use crate::support::sync::lock;
use crate::{DeadReason, Entry, Event, FailureKind, Fields, Fixed, Options};

const HOUR: Duration = Duration::from_secs(3600);

fn origin() -> Arc<Origin> {
    Arc::new(Origin::new("h", "s".into(), "g".into()))
}

pub(super) fn handler(
    mut options: Options,
    bound: Bound,
    on_event: impl Fn(&Event) + Send + Sync + 'static,
) -> Handler {
    let reporter = Arc::new(Reporter::new(Origin::new("h", "s".into(), "g".into()), vec![Arc::new(on_event)]));
    options.order_by = bound.0.signature().key.is_some();
    Handler { options, callable: bound.0, layers: None, has_effects: false, reporter, background_task: None }
}

pub(super) fn pipeline(handler: &Handler) -> Pipeline<'_> {
    static SHARED: LazyLock<(Stop, [Arc<Origin>; 2])> = LazyLock::new(|| (Stop::default(), [origin(), origin()]));
    Pipeline { handler, stop: &SHARED.0, origins: &SHARED.1 }
}

pub(super) struct NoDriver;

impl Driver for NoDriver {
    type Interruption = ();
}

fn ordered_by_account() -> Bound {
    Decoder::<Entry>::new(Fields).order_by(|_| "account".into()).each(|_, _| Ok(boxed(async { Ok(()) })))
}

pub(super) fn job(n: u64) -> Job {
    Job::new(JobId { partition: 0, entry_ref: entry_ref(n) }, Lease::FIRST, Entry::new(id(n), [("f", "v")]), None)
}

fn with_record(stored: &str) -> Job {
    Job { record: Some(Box::new(FailureRecord::parse(stored.as_bytes()))), ..job(1) }
}

fn replayed() -> Job {
    Job {
        id: JobId { partition: 0, entry_ref: EntryRef { replay: true, id: id(1) } },
        lease: Lease::FROM_ROOM,
        ..job(1)
    }
}

#[test]
fn an_entry_has_no_order_key_once_it_is_replayed_and_no_key_at_all_once_it_is_too_deadly_to_decode() {
    let handler = handler(Options::new().dedupe(HOUR).max_retries(1), ordered_by_account(), |_| {});
    for (mut job, keys) in [
        (job(1), (Some("s:g:1-0"), Some("account"))),
        (replayed(), (Some("s:g:1-0"), None)),
        (with_record("2 2 1 died"), (None, None)),
    ] {
        job.keys = Some(pipeline(&handler).read_keys(&job));
        assert_eq!((job.idempotency_key(), job.lane().map(|key| &**key)), keys);
    }
}

#[test]
fn only_a_first_run_from_the_main_stream_has_no_records() {
    assert_eq!([job(1), replayed(), with_record("1 0 0 no")].map(|job| job.has_no_records()), [true, false, false]);
}

#[test]
fn the_mark_of_a_suspect_is_stored_with_its_record_and_not_kept_in_memory() {
    let mut job = with_record("1 0 0 no");
    assert_eq!((job.marked_record().stored(), job.has_crashed()), ("1 0 1 no".into(), false));
}

#[test]
fn a_deferred_entry_joins_a_batch_again_unless_it_has_ever_failed_or_crashed() {
    assert_eq!(["0 0 2 ", "1 0 2 ", "0 1 2 "].map(|it| with_record(it).may_join_a_batch()), [true, false, false]);
}

#[test]
fn a_failure_is_retried_and_kept_for_the_dead_letter_unless_the_mode_has_no_retries() {
    let failure = Outcome::Faulted(Fault::Failed(FailureKind::Error, "refused".into()));
    for (options, verdict, error) in [
        (Options::new().retry(Fixed::new(HOUR)), Verdict::retry(HOUR), "refused"),
        (Options::new().noack(), Verdict::Release, ""),
    ] {
        let mut job = job(1);
        assert_eq!(
            pipeline(&handler(options, ordered_by_account(), |_| {})).judge(&mut job, &mut NoDriver, &failure),
            verdict
        );
        assert_eq!(job.dead_letter(&origin(), DeadReason::Policy, "k").error, error);
    }
    assert_eq!(with_record("0 0 2 ").last_error(), None);
}

#[test]
fn only_a_run_that_has_succeeded_is_reported_as_a_success() {
    let events = Arc::<Mutex<Vec<String>>>::default();
    let noted = Arc::clone(&events);
    let note = move |event: &Event| lock(&noted).push(format!("{:?}", event.kind()));
    let handler = handler(Options::new(), ordered_by_account(), note);
    pipeline(&handler).report(&job(1), &Verdict::Duplicate, HOUR);
    pipeline(&handler).report(&job(2), &Verdict::Acknowledge, HOUR);
    assert_eq!(*lock(&events), ["Succeeded { id: 2-0, attempt: 1, elapsed: 3600s }"]);
}
