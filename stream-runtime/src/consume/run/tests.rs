use std::sync::Mutex;

use futures_util::FutureExt;

use super::*;
use crate::codec::CodecError;
use crate::consume::tests::{NoDriver, handler, job, pipeline};
use crate::entry::PARENT;
use crate::handler::argument::Run;
use crate::handler::callable::{Decoder, boxed};
use crate::store::Slot;
use crate::store::tests::id;
use crate::support::sync::lock;
use crate::{Entry, Event, Fields, Fixed, HandlerError, Options};

const HOUR: Duration = Duration::from_secs(3600);

/// Notes each thing that it is asked or told. It says no, or yes, to the one that has the name `answers`.
#[derive(Default)]
struct Witness {
    seen: Arc<Mutex<Vec<String>>>,
    answers: &'static str,
}

impl Witness {
    fn note(&self, what: &str) -> bool {
        lock(&self.seen).push(what.to_owned());
        what == self.answers
    }

    fn seen(&self) -> String {
        lock(&self.seen).join(" ")
    }

    /// Its events and its calls are noted too.
    fn handler(&self, options: Options) -> Handler {
        let [on_call, on_event] = [(); 2].map(|()| Arc::clone(&self.seen));
        let call = move |entries: Vec<Entry>, _: &Run<'_>| {
            lock(&on_call).push(format!("call({})", entries.len()));
            Ok(boxed(tokio::time::sleep(Duration::from_millis(1)).map(Ok)))
        };
        let name = |event: &Event| format!("{:?}", event.kind()).split(' ').next().unwrap().to_owned();
        let bound = Decoder::<Entry>::new(Fields).key(|_| "k".into()).batched(call);
        handler(options.retry(Fixed::new(HOUR)), bound, move |event| lock(&on_event).push(name(event)))
    }
}

impl Driver for Witness {
    type Interruption = Verdict;

    async fn store_mark(&mut self, _: &Job, _: &FailureRecord) -> Result<bool, Verdict> {
        Ok(!self.note("mark"))
    }

    async fn is_duplicate(&mut self, _: &mut Job) -> Result<bool, Verdict> {
        Ok(self.note("dedupe"))
    }

    async fn is_parent_cancelled(&mut self, _: &Job) -> Result<bool, Verdict> {
        Ok(self.note("parent"))
    }

    async fn pass_gate(&mut self, _: &Job, _: &mut Instant) -> Result<(), Verdict> {
        self.note("gate");
        Ok(())
    }

    /// The entry 1 is an hour old, or just older.
    async fn server_time(&mut self, _: &Job) -> Result<u64, Verdict> {
        Ok(3_600_001 + u64::from(self.note("time")))
    }

    fn check_lease(&self, _: &Job) -> Result<(), Verdict> {
        if self.note("lease") { Err(Verdict::Release) } else { Ok(()) }
    }

    fn is_cancelled(&self, _: JobId) -> bool {
        self.answers == "cancelled"
    }

    async fn until_cancelled(&self, _: &[Job]) {
        if self.answers != "aborted" {
            std::future::pending().await
        }
    }

    fn throttle(&self, _: Duration) {
        self.note("throttle");
    }

    fn weigh(&mut self, _: JobId, evidence: Evidence) -> bool {
        !self.note(match evidence {
            Evidence::Works => "works",
            Evidence::Fails { is_retry: false, .. } => "fails",
            Evidence::Fails { is_retry: true, .. } => "fails-again",
            Evidence::None => "no-evidence",
        })
    }

    fn weigh_key(&mut self, job: &Job, evidence: KeyEvidence) -> (Option<KeyNews>, bool) {
        let opens = self.note(&format!("{}-{evidence:?}", job.key().unwrap()));
        (opens.then_some(KeyNews::BreakerOpens), !opens)
    }
}

fn name(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Wait { cause, .. } => format!("{cause:?}"),
        Verdict::DeadLetter { reason, .. } => format!("{reason:?}"),
        other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

fn child() -> Job {
    Job { entry: Entry::new(id(1), [(PARENT, "[]")]), ..job(1) }
}

fn failed_before(job: Job) -> Job {
    Job { record: Some(Box::new(FailureRecord::parse(b"1 0 0 no"))), ..job }
}

fn failure() -> Outcome {
    Outcome::Faulted(Fault::Failed(FailureKind::Error, HandlerError::from("refused")))
}

#[test]
fn each_step_before_the_call_is_taken_only_if_it_applies_and_can_end_the_run() {
    let (plain, suspect) = (Options::new, || Job { runs_as_suspect: true, ..job(1) });
    let mut replayed = job(1);
    replayed.id.entry_ref.replay = true;
    for (options, mut job, answers, expected) in [
        (plain(), job(1), "", "gate lease call(1) Succeeded: Acknowledge"),
        (plain(), job(1), "cancelled", ": Cancelled"),
        (plain(), job(1), "aborted", "gate lease call(1): Cancelled"),
        (plain(), job(1), "lease", "gate lease: Release"),
        (plain(), suspect(), "", "mark gate lease call(1) Succeeded: Acknowledge"),
        (plain(), suspect(), "mark", "mark: Release"),
        (plain().dedupe(HOUR), job(1), "", "dedupe gate lease call(1) Succeeded: Acknowledge"),
        (plain().dedupe(HOUR), job(1), "dedupe", "dedupe Duplicate: Duplicate"),
        (plain(), child(), "", "parent gate lease call(1) Succeeded: Acknowledge"),
        (plain(), child(), "parent", "parent Skipped: Duplicate"),
        (plain(), failed_before(child()), "parent", "gate lease call(1) Succeeded: Acknowledge"),
        (plain().expire(HOUR), job(1), "", "gate time lease call(1) Succeeded: Acknowledge"),
        (plain().expire(HOUR), job(1), "time", "gate time: Expired"),
        (plain().expire(HOUR), replayed, "time", "gate lease call(1) Succeeded: Acknowledge"),
    ] {
        let mut witness = Witness { answers, ..Witness::default() };
        let handler = witness.handler(options);
        let (Ok(verdict) | Err(verdict)) =
            block_on(pipeline(&handler).run_one(&mut job, &mut witness, &mut Instant::now()));
        assert_eq!(format!("{}: {}", witness.seen(), name(&verdict)), expected);
    }
}

#[test]
fn a_batch_is_prepared_entry_by_entry_only_if_one_needs_that_and_its_leases_are_checked_last() {
    let paced = Job {
        keys: Some(Box::new(JobKeys { slot: Some(Slot { has_rate: true, is_trial: false }), ..JobKeys::default() })),
        ..job(1)
    };
    for (options, first, answers, expected) in [
        (Options::new(), job(1), "", "call(2) Succeeded Succeeded"),
        (Options::new(), job(1), "cancelled", ""),
        (Options::new(), paced, "lease", "gate gate lease lease"),
        (Options::new(), child(), "parent", "parent Skipped gate lease call(1) Succeeded"),
        (Options::new().expire(HOUR), job(1), "time", "gate time gate time lease call(1) Succeeded"),
    ] {
        let (mut witness, mut finished) = (Witness { answers, ..Witness::default() }, Finished::default());
        let (handler, mut jobs) = (witness.handler(options), vec![first, job(2)]);
        block_on(pipeline(&handler).run_batch(&mut jobs, &mut witness, &mut Instant::now(), &mut finished));
        assert_eq!((&*witness.seen(), finished.verdicts.len()), (expected, 2));
    }
}

#[test]
fn throttles_and_breakers_hear_how_a_run_has_ended_and_may_excuse_its_failure() {
    let (plain, breaker, of_keys) = (Options::new, || Options::new().breaker(1), || Options::new().key_breaker(1));
    for (options, mut job, outcome, answers, expected) in [
        (plain(), job(1), Outcome::Succeeded, "", ": Acknowledge"),
        (plain(), job(1), Outcome::Throttled(HOUR), "", "throttle: Deferred"),
        (plain(), job(1), Outcome::KeyThrottled(HOUR), "", "k-Throttled(3600s): Deferred"),
        (plain(), job(1), Outcome::Cancelled, "", ": Interrupted"),
        (plain().alert_after(2), job(1), failure(), "", "Failed: Retry"),
        (plain().alert_after(2), failed_before(job(1)), failure(), "", "Failed Alert: Retry"),
        (breaker(), job(1), Outcome::Succeeded, "", "works: Acknowledge"),
        (breaker(), job(1), Outcome::Deferred(HOUR), "", "no-evidence: Deferred"),
        (breaker(), job(1), failure(), "fails", "fails Failed: Breaker"),
        (breaker(), failed_before(job(1)), failure(), "", "fails-again Failed: Retry"),
        (of_keys(), job(1), Outcome::Succeeded, "", "k-Works: Acknowledge"),
        (of_keys(), job(1), Outcome::Deferred(HOUR), "", ": Deferred"),
        (of_keys(), job(1), failure(), "", "k-Fails Failed: Retry"),
        (of_keys(), job(1), failure(), "k-Fails", "k-Fails Alert Failed: KeyLimit"),
    ] {
        let mut witness = Witness { answers, ..Witness::default() };
        let verdict = pipeline(&witness.handler(options)).judge(&mut job, &mut witness, &outcome);
        assert_eq!(format!("{}: {}", witness.seen(), name(&verdict)), expected);
    }
}

#[test]
fn the_entries_of_a_batch_share_its_outcome_unless_they_must_run_alone_to_tell() {
    let published = || Outcome::Published(Arc::default());
    for (options, outcome, undecodable, expected) in [
        (Options::new().breaker(1), published(), &[1][..], "works Undecodable: Undecodable Publish Publish"),
        (
            Options::new().breaker(1),
            Outcome::Succeeded,
            &[0, 1, 2],
            "Undecodable Undecodable Undecodable: Undecodable Undecodable Undecodable",
        ),
        (Options::new().breaker(1), failure(), &[], "BatchFailed: RunAlone RunAlone RunAlone"),
        (Options::new().noack(), failure(), &[], "Failed Failed Failed: Release Release Release"),
        (Options::new(), Outcome::Succeeded, &[0], "Undecodable: Acknowledge Acknowledge Undecodable"),
        (Options::new(), Outcome::Throttled(HOUR), &[], "throttle: Deferred Deferred Deferred"),
        (Options::new(), Outcome::Aborted, &[], ": RunAlone RunAlone RunAlone"),
    ] {
        let (mut witness, mut verdicts) = (Witness::default(), Vec::new());
        let undecodable = undecodable.iter().map(|at| (*at, CodecError::new("no"))).collect();
        let handler = witness.handler(options);
        pipeline(&handler).judge_batch(
            &mut Vec::from([1, 2, 3].map(job)),
            &mut witness,
            (&outcome, undecodable),
            &mut verdicts,
        );
        let names = Vec::from_iter(verdicts.iter().map(|(_, verdict)| name(verdict)));
        assert_eq!(format!("{}: {}", witness.seen(), names.join(" ")), expected);
    }
}

#[test]
fn a_consumer_that_keeps_nothing_in_redis_holds_no_run_back_and_excuses_no_failure() {
    let handler = Witness::default().handler(Options::new().dedupe(HOUR).breaker(1).key_breaker(1));
    let (mut job, pipeline) = (Job { runs_as_suspect: true, ..child() }, pipeline(&handler));
    assert_eq!(block_on(pipeline.run_one(&mut job, &mut NoDriver, &mut Instant::now())), Ok(Verdict::Acknowledge));
    assert_eq!(block_on(pipeline.run_one(&mut child(), &mut NoDriver, &mut Instant::now())), Ok(Verdict::Acknowledge));
    assert_eq!(pipeline.judge(&mut job, &mut NoDriver, &failure()), Verdict::retry(HOUR));
    let second = Duration::from_secs(1);
    assert!(pipeline.time_run(&mut (Instant::now() - second)) >= second);
}

#[test]
fn an_entry_that_is_too_deadly_to_decode_dies_without_a_word_from_its_policy() {
    let handler = Witness::default().handler(Options::new().max_retries(1));
    let mut job = Job { record: Some(Box::new(FailureRecord::parse(b"2 2 1 died"))), ..job(1) };
    let verdict = pipeline(&handler).judge(&mut job, &mut NoDriver, &failure());
    assert!(job.last_error().unwrap().contains("each time it decoded"));
    assert!(matches!(
        event_of_settled(&job, &verdict),
        Some(EventKind::DeadLettered { reason: DeadReason::Crashed, .. })
    ));
}

#[test]
fn a_payload_that_was_decoded_for_its_keys_is_kept_for_its_run_unless_it_is_large_or_a_suspect() {
    thread_local!(static DECODINGS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    let decoder = Decoder::<Entry>::new(Fields).idempotency_key(|_| DECODINGS.replace(DECODINGS.get() + 1).to_string());
    let handler = handler(Options::new(), decoder.each(|_, _| Ok(boxed(async { Ok(()) }))), |_| {});
    let of_value = |bytes| Entry::new(id(1), [("f", vec![b'v'; bytes])]);
    let of_size = |size| Job { entry: of_value(2 * size - of_value(size).size()), ..job(1) };
    let mut suspect = job(1);
    suspect.lease.deliveries = 3;
    let decodings = [job(1), of_size(MAX_KEPT_BYTES), of_size(MAX_KEPT_BYTES + 1), suspect].map(|mut job| {
        job.keys = Some(pipeline(&handler).read_keys(&job));
        block_on(pipeline(&handler).run_one(&mut job, &mut NoDriver, &mut Instant::now())).unwrap();
        DECODINGS.take()
    });
    assert_eq!(decodings, [1, 1, 2, 2]);
}
