use std::sync::Mutex;

use super::*;
use crate::codec::{Action, Outputs};
use crate::consume::drive::group::tests::group_on;
use crate::consume::engine::tests::run;
use crate::consume::engine::{Job, JobKeys};
use crate::consume::tests::job;
use crate::entry::{Entry, PARENT};
use crate::store::group::{KeyNews, Lease};
use crate::store::tests::{Rig, id};
use crate::support::sync::lock;
use crate::{DeadReason, Event, Message, Options, Retention};
use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);

fn dead_letter() -> Verdict {
    Verdict::DeadLetter { reason: DeadReason::Policy, key: "k".into() }
}

/// A partition whose only tasks are those that settle.
struct Settling {
    rig: Rig,
    partition: Arc<Partition>,
    events: Arc<Mutex<Vec<String>>>,
}

impl Settling {
    fn on(rig: Rig) -> Self {
        Self::with(Options::new(), rig)
    }

    fn with(options: Options, rig: Rig) -> Self {
        let events = Arc::<Mutex<Vec<String>>>::default();
        let noted = Arc::clone(&events);
        let note = move |event: &Event| lock(&noted).push(format!("{:?}", event.kind()));
        let partition = group_on(&rig, options, |_| async {}, note).partitions.remove(0);
        rig.tokio.spawn(acknowledge(Arc::clone(&partition)));
        rig.tokio.spawn(settle(Arc::clone(&partition)));
        rig.tokio.spawn(settle_refused(Arc::clone(&partition)));
        Self { rig, partition, events }
    }

    fn settle(&self, page: impl Into<Vec<Settlement>>) {
        self.rig.tokio.block_on(settle_page(&self.partition, page.into(), Try::First)).unwrap();
    }

    fn run(&self, job: Job, verdict: Verdict) {
        self.partition.group.engine.with(|engine| run(engine, job, verdict));
    }

    /// As the waiting room counts them.
    fn deliveries(&self, entries: &[u64]) -> Vec<u64> {
        let entries = Vec::from_iter(entries.iter().map(|n| id(*n).into()));
        self.rig
            .tokio
            .block_on(self.rig.records(&entries))
            .unwrap()
            .into_iter()
            .flatten()
            .map(|it| it.deliveries)
            .collect()
    }

    fn held(&self) -> usize {
        self.partition.group.engine.with(|engine| engine.load().0)
    }

    #[track_caller]
    fn until(&self, condition: impl Fn() -> bool) {
        let started = Instant::now();
        while !condition() {
            assert!(started.elapsed() < Duration::from_secs(10), "{:?}", self.events);
            self.rig.tokio.block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
        }
    }

    #[track_caller]
    fn until_holding(&self, entries: usize) {
        self.until(|| self.held() == entries);
    }

    /// The names of the events so far, each with its id.
    fn said(&self) -> String {
        let short = |event: &String| Vec::from_iter(event.split([' ', ',']).step_by(3).take(2)).join(" ");
        Vec::from_iter(lock(&self.events).iter().map(short)).join(", ")
    }
}

#[test]
fn each_verdict_reaches_redis_and_then_ends_the_hold() {
    let it = Settling::on(Rig::holding(6));
    it.run(job(1), Verdict::Acknowledge);
    it.run(Job { record: Some(Box::default()), ..job(2) }, Verdict::Acknowledge);
    it.run(job(3), Verdict::retry(HOUR));
    it.run(job(4), Verdict::Wait { delay: HOUR, cause: WaitCause::Surplus });
    it.run(job(5), Verdict::hand_back(WaitCause::Interrupted));
    it.run(job(6), dead_letter());
    it.until_holding(0);
    assert_eq!([it.rig.pending_list(), it.rig.dead()], ["3-0 _waiting 1, 4-0 _waiting 1, 5-0 _waiting 1", "6-0"]);
    assert_eq!([it.rig.ask("ZRANGE @retry 0 -1"), it.said()], ["5-0 3-0 4-0", "RetryScheduled 3-0, DeadLettered 6-0"]);
    assert!(lock(&it.partition.settled_up_to).is_some());
    assert_eq!(it.deliveries(&[3, 4, 5]), [1, 0, 1]);
}

#[test]
fn a_deferral_and_a_wait_for_a_turn_use_no_delivery_and_outputs_are_added_with_the_acknowledgement() {
    let it = Settling::on(Rig::holding(3));
    let messages = vec![("t".to_owned(), Action::Add(Message::new().field("o", "v")))];
    it.run(job(1), Verdict::Wait { delay: HOUR, cause: WaitCause::Deferred });
    it.run(
        Job { keys: Some(Box::new(JobKeys { key: Some("tenant".into()), ..JobKeys::default() })), ..job(2) },
        Verdict::hand_back(WaitCause::Turn),
    );
    it.run(job(3), Verdict::Publish(Arc::new(Outputs { messages, bytes: 2 })));
    it.until_holding(0);
    assert_eq!((it.deliveries(&[1, 2]), it.rig.ask("XLEN t")), (vec![0, 0], "1".into()));
    assert_eq!([it.rig.room(), it.said()], ["1-0 due, 2-0 turn", "Deferred 1-0"]);
}

#[test]
fn a_full_server_is_given_a_dead_letter_only_if_retention_then_frees_memory() {
    for (retention, dead) in [(Retention::new(), ""), (Retention::new().max_length(1), "1-0")] {
        let it = Settling::with(Options::new().retention(retention), Rig::holding(1));
        it.rig.ask("CONFIG SET maxmemory 1");
        let settlement = Settlement { job: job(1), verdict: dead_letter(), in_doubt: false };
        let is_written = it.rig.tokio.block_on(super::dead_letter(&it.partition, &settlement)).is_ok();
        assert_eq!((is_written, it.rig.dead()), (!dead.is_empty(), dead.into()));
    }
}

#[test]
fn a_lost_lease_is_reported_unless_an_earlier_try_may_have_ended_it() {
    for (in_doubt, said) in [(false, "LeaseLost 2-0, LeaseLost 3-0"), (true, "")] {
        let it = Settling::on(Rig::with_every_lease_status());
        let settlements = [(2, Verdict::retry(HOUR)), (3, dead_letter())];
        let settlements = settlements.map(|(n, verdict)| Settlement { job: job(n), verdict, in_doubt });
        it.settle(settlements);
        assert_eq!([it.said(), it.rig.dead()], [said, ""]);
    }
}

#[test]
fn an_entry_that_is_gone_from_redis_waits_only_if_ours_is_surely_the_last_copy() {
    for (in_doubt, is_held, room) in
        [(false, true, "5-0 due, 6-0 due"), (true, true, "5-0 due"), (false, false, "5-0 due")]
    {
        let it = Settling::on(Rig::with_every_lease_status());
        it.partition
            .group
            .engine
            .with(|engine| engine.handle_delivery(is_held.then(|| job(6)), Instant::now(), Instant::now()));
        let settlements = [5, 6].map(|n| Settlement { job: job(n), verdict: Verdict::retry(HOUR), in_doubt });
        it.settle(settlements);
        assert_eq!(it.rig.room(), room);
    }
}

#[test]
fn the_last_copy_of_an_entry_gets_its_dead_letter_or_supersedes_an_older_entry() {
    let it = Settling::with(Options::new().debounce(HOUR), Rig::holding(3));
    it.rig.ask("XACK s g 2 3; XDEL s 2 3");
    let waits = || Verdict::hand_back(WaitCause::Turn);
    for (job, verdict) in [(keyed(1, "k"), waits()), (keyed(2, "k"), waits()), (keyed(3, "j"), dead_letter())] {
        let now = Instant::now();
        let held = Job::new(job.id, job.lease, job.entry.clone(), None);
        it.partition.group.engine.with(|engine| engine.handle_delivery([held], now, now));
        it.settle([first_try(job, verdict)]);
    }
    assert_eq!(
        [it.rig.ask("HKEYS @records"), it.rig.dead(), it.said()],
        ["2-0", "3-0", "Superseded 1, DeadLettered 3-0"]
    );
}

#[test]
fn a_settlement_that_arrives_after_its_lease_does_not_bring_back_an_entry_that_is_settled_and_trimmed() {
    for verdict in [Verdict::retry(HOUR), dead_letter()] {
        let it = Settling::with(Options::new().idle(Duration::from_millis(300)), Rig::holding(1));
        it.rig.ask("XACK s g 1; XDEL s 1; CLIENT PAUSE 600");
        it.run(job(1), verdict);
        it.until_holding(0);
        assert_eq!([it.rig.ask("ZCARD @retry"), it.rig.dead(), it.said()], ["0", "", "LeaseLost 1-0"]);
    }
}

#[test]
fn a_recovered_entry_that_has_vanished_waits_only_if_it_was_seen_trimmed_while_pending() {
    for (found, room) in [(LeaseStatus::Trimmed, "6-0 due"), (LeaseStatus::Vanished, "")] {
        let (it, now) = (Settling::on(Rig::with_every_lease_status()), Instant::now());
        let recovered = || Job { lease: Lease { deliveries: 2, ..Lease::FIRST }, ..job(6) };
        it.partition.group.engine.with(|engine| {
            engine.handle_delivery([recovered()], now, now);
            engine.ledger.handle_renewed(0, [((job(6).id.entry_ref, recovered().lease), found)], (now, now));
        });
        it.settle([Settlement { job: recovered(), verdict: Verdict::hand_back(WaitCause::Halted), in_doubt: false }]);
        assert_eq!(it.rig.room(), room);
    }
}

#[test]
fn a_broken_connection_leaves_a_settlement_in_doubt_for_good() {
    let it = Settling::on(Rig::holding(0));
    let doubts =
        [(false, Cause::Unreachable), (false, Cause::Broken), (true, Cause::Unreachable), (true, Cause::Broken)];
    let mut settler = Settler { partition: &it.partition, settled: Settled::default(), result: Ok(()) };
    for (in_doubt, cause) in doubts {
        let mut error = it.rig.store.no_answer_error();
        error.cause = cause;
        settler.refused(vec![Settlement { job: job(1), verdict: Verdict::Acknowledge, in_doubt }], error);
    }
    assert_eq!(Vec::from_iter(settler.settled.refused.iter().map(|it| it.in_doubt)), [false, true, true, true]);
}

#[test]
fn what_redis_refuses_stays_held_holds_up_nothing_and_is_settled_once_it_can_be() {
    let it = Settling::on(Rig::holding(2));
    it.rig.ask("SET @dead x");
    it.run(job(1), dead_letter());
    it.until(|| it.said().contains("OutageStarted"));
    it.run(job(2), Verdict::retry(HOUR));
    it.until_holding(1);
    it.rig.ask("DEL @dead");
    it.until(|| it.said().contains("OutageEnded"));
    assert_eq!((it.rig.dead(), it.held()), ("1-0".into(), 0));
}

#[test]
fn refused_settlements_are_all_made_once_redis_takes_them() {
    let it = Settling::on(Rig::holding(130));
    it.rig.ask("SET @dead x");
    (1..=130).for_each(|n| it.run(job(n), dead_letter()));
    it.until(|| it.said().contains("OutageStarted"));
    it.rig.ask("DEL @dead");
    it.until_holding(0);
    assert_eq!(it.rig.ask("XLEN @dead"), "130");
}

#[test]
fn a_success_wakes_the_recovery_only_if_it_has_made_the_next_of_its_lane_due() {
    let it = Settling::on(Rig::holding(2));
    it.rig.line_up(&[(1, "k"), (2, "k")]);
    let woken = [1, 2].map(|n| {
        it.settle([Settlement { job: job(n), verdict: Verdict::Acknowledge, in_doubt: false }]);
        futures_util::FutureExt::now_or_never(it.partition.recovery.due_time_changed.notified()).is_some()
    });
    assert_eq!(woken, [true, false]);
}

fn keyed(n: u64, key: &str) -> Job {
    Job { keys: Some(Box::new(JobKeys { key: Some(key.into()), ..JobKeys::default() })), ..job(n) }
}

fn child(n: u64) -> Job {
    Job { entry: Entry::new(id(n), [(PARENT, format!(r#"["s","g","token",{n},"g"]"#))]), ..job(n) }
}

fn first_try(job: Job, verdict: Verdict) -> Settlement {
    Settlement { job, verdict, in_doubt: false }
}

#[test]
fn a_child_reports_its_success_or_its_death_to_its_parent() {
    let it = Settling::on(Rig::holding(2));
    it.rig.pack("@tallies", "token", "'9-0',3,0,0,0");
    it.settle([first_try(child(1), Verdict::Acknowledge), first_try(child(2), dead_letter())]);
    assert_eq!([it.rig.unpack("@tallies", "token").join(" "), it.rig.pending_list()], ["9-0 3 1 1 2", ""]);
}

#[test]
fn only_entries_that_have_a_key_and_no_parent_are_superseded() {
    let it = Settling::with(Options::new().debounce(HOUR), Rig::holding(6));
    let of_parent = Job { entry: child(3).entry, ..keyed(3, "k") };
    for jobs in [vec![keyed(1, ""), keyed(2, ""), of_parent, keyed(4, "k")], vec![keyed(5, "k")]] {
        it.settle(Vec::from_iter(jobs.into_iter().map(|job| first_try(job, Verdict::hand_back(WaitCause::Turn)))));
    }
    assert_eq!([it.rig.sorted("HKEYS @records"), it.said()], ["1-0 2-0 3-0 5-0", "Superseded 1"]);
}

#[test]
fn what_a_run_has_found_out_about_its_key_is_told_once_although_its_settlement_is_refused() {
    let (it, mut job) = (Settling::on(Rig::holding(1)), keyed(1, "k"));
    job.keys.get_or_insert_default().news = Some(KeyNews::Throttled(HOUR));
    let mut page = [first_try(job, Verdict::retry(HOUR))];
    let is_told = [(); 2].map(|()| {
        it.rig.tokio.block_on(tell_keys(&it.partition, &mut page)).unwrap();
        it.rig.ask("DEL @key_states")
    });
    assert_eq!(is_told, ["1", "0"]);
}

#[test]
fn the_rest_of_a_batch_whose_outputs_were_dropped_runs_again_and_a_later_delivery_only_if_its_run_did_not_count() {
    let it = Settling::on(Rig::holding(3));
    it.rig.ask("XACK s g 1");
    let (batch, engine) = (Verdict::Publish(Arc::default()), &it.partition.group.engine);
    it.settle([1, 2].map(|n| first_try(job(n), batch.clone())));
    assert_eq!(it.rig.room(), "2-0 due");
    for (n, queued) in [(3, false), (1, true)] {
        engine.with(|engine| {
            run(engine, job(n), Verdict::Publish(Arc::default()));
            engine.handle_delivery([job(n)], Instant::now(), Instant::now());
        });
        let page = engine.with(|engine| engine.poll_settlements(0, Try::First)).unwrap();
        it.settle(page);
        assert_eq!(engine.with(|engine| !engine.have_runs_ended()), queued);
    }
}

#[test]
fn a_dead_letter_wakes_the_recovery_only_if_it_may_have_freed_its_key() {
    let it = Settling::on(Rig::holding(4));
    let mut with_slot = keyed(4, "k");
    with_slot.keys.get_or_insert_default().slot = Some(Default::default());
    let in_room = |job| Job { lease: Lease::FROM_ROOM, ..job };
    let woken = [keyed(1, "k"), in_room(job(2)), in_room(keyed(3, "k")), with_slot].map(|job| {
        it.settle([first_try(job, dead_letter())]);
        futures_util::FutureExt::now_or_never(it.partition.recovery.due_time_changed.notified()).is_some()
    });
    assert_eq!(woken, [false, true, true, true]);
}

#[test]
fn an_entry_that_came_before_a_reconnection_may_have_been_undone() {
    let it = Settling::on(Rig::holding(1));
    let (engine, settlement) = (&it.partition.group.engine, first_try(job(1), Verdict::Acknowledge));
    engine.with(|engine| engine.handle_delivery([job(1)], Instant::now(), Instant::now()));
    let may_be_undone = || engine.with(|engine| it.partition.last_copy(&settlement, engine).may_be_undone);
    assert!(!may_be_undone());
    it.rig.ask("CLIENT KILL TYPE normal SKIPME no");
    it.until(|| it.rig.tokio.block_on(it.rig.ping()).is_ok() && may_be_undone());
}
