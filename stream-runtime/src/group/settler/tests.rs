use std::sync::Mutex;
use std::time::Instant;

use tokio::sync::{Semaphore, watch};

use super::*;
use crate::consumer::{Context, Stop};
use crate::delivery::Origin;
use crate::group::job::{Admitted, Job};
use crate::group::table::Ran;
use crate::group::table::tests::job;
use crate::handler::Handler;
use crate::handler::callable::{Decoder, boxed};
use crate::report::Reporter;
use crate::store::group::ticket;
use crate::store::keys::Keys;
use crate::store::tests::{Rig, id};
use crate::sync::lock;
use crate::{Entry, Event, Fields, Options};

const HOUR: Duration = Duration::from_secs(3600);

/// A group whose only duties are the two that settle.
struct Settling {
    rig: Rig,
    group: Arc<Group>,
    events: Arc<Mutex<Vec<String>>>,
}

impl Settling {
    fn on(rig: Rig) -> Self {
        let events = Arc::<Mutex<Vec<String>>>::default();
        let noted = Arc::clone(&events);
        let note = move |event: &Event| lock(&noted).push(format!("{:?}", event.kind()));
        let reporter = Arc::new(Reporter::new(Origin::new("h", "s".into(), "g".into()), vec![Arc::new(note)]));
        let callable = Decoder::<Entry>::new(Fields).each(|_, _| boxed(async { Ok(()) })).0;
        let handler = Arc::new(Handler { options: Options::new(), callable, reporter, chore: Mutex::default() });
        let (stop, suspects) = (Stop(watch::channel(None).1), Arc::new(Semaphore::new(1)));
        let context =
            Context { store: rig.store.clone(), name: "a".into(), channel_prefix: String::new(), stop, suspects };
        let group = Arc::new(Group::new(handler, context, vec![Keys::new("s", "g", None)]));
        rig.tokio.spawn(acknowledge(Arc::clone(&group), 0));
        rig.tokio.spawn(settle(Arc::clone(&group), 0));
        Self { rig, group, events }
    }

    fn settler(&self) -> Settler<'_> {
        Settler { group: &self.group, lane: &self.group.lanes[0], stuck: Vec::new(), error: None }
    }

    fn burial(&self, n: u64) -> Action {
        let (job, origin) = (job(n), &self.group.lanes[0].origin);
        Action::DeadLetter(self.group.handler.letter(job.attempt(origin), DeadReason::Policy, String::new()))
    }

    fn run(&self, job: Job, action: Action) {
        let (table, mut jobs, now) = (&self.group.table, Vec::new(), Instant::now());
        table.hold([job], now);
        table.step(&mut Ran::default(), &mut jobs, false, now);
        table.end(&mut Ran { actions: vec![(jobs.remove(0), action)], ..Ran::default() }, now);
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
        self.until(|| self.group.table.load().0 == entries);
    }

    /// The names of the events so far, each with its id.
    fn said(&self) -> String {
        let short = |event: &String| Vec::from_iter(event.split([' ', ',']).step_by(3).take(2)).join(" ");
        Vec::from_iter(lock(&self.events).iter().map(short)).join(", ")
    }
}

#[test]
fn each_action_reaches_redis_and_then_ends_the_hold() {
    let it = Settling::on(Rig::holding(6));
    it.run(job(1), Action::Acknowledge);
    it.run(Job { record: Some(Box::default()), ..job(2) }, Action::Acknowledge);
    it.run(job(3), Action::Retry(HOUR));
    it.run(job(4), Action::HandBack { delay: HOUR, started: false });
    it.run(job(5), Action::HandBack { delay: Duration::ZERO, started: true });
    it.run(job(6), it.burial(6));
    it.until_holding(0);
    assert_eq!([it.rig.pending_list(), it.rig.dead()], ["3-0 _waiting 1, 4-0 _waiting 0, 5-0 _waiting 1", "6-0"]);
    assert_eq!([it.rig.ask("ZRANGE @retry 0 -1"), it.said()], ["5-0 3-0 4-0", "RetryScheduled 3-0, DeadLettered 6-0"]);
    assert!(lock(&it.group.lanes[0].floor).is_some());
}

#[test]
fn a_lost_lease_is_reported_unless_an_earlier_try_may_have_ended_it() {
    for (in_doubt, said) in [(false, "LeaseLost 2-0, LeaseLost 3-0"), (true, "")] {
        let it = Settling::on(Rig::in_every_standing());
        let settlements = [(2, Action::Retry(HOUR)), (3, it.burial(3))];
        let settlements = settlements.map(|(n, action)| Settlement { job: job(n), action, in_doubt });
        it.rig.tokio.block_on(it.settler().try_all(settlements.into()));
        assert_eq!([it.said(), it.rig.dead()], [said, ""]);
    }
}

#[test]
fn an_entry_that_is_gone_from_redis_is_buried_only_if_ours_is_surely_the_last_copy() {
    for (in_doubt, is_held, dead) in [(false, true, "5-0 6-0"), (true, true, "5-0"), (false, false, "5-0")] {
        let it = Settling::on(Rig::in_every_standing());
        it.group.table.hold(is_held.then(|| job(6)), Instant::now());
        let settlements = [5, 6].map(|n| Settlement { job: job(n), action: Action::Retry(HOUR), in_doubt });
        it.rig.tokio.block_on(it.settler().try_all(settlements.into()));
        assert_eq!(it.rig.dead(), dead);
    }
}

#[test]
fn a_broken_connection_leaves_a_settlement_in_doubt_for_good() {
    let it = Settling::on(Rig::holding(0));
    let doubts =
        [(false, Cause::Unreachable), (false, Cause::Broken), (true, Cause::Unreachable), (true, Cause::Broken)];
    let mut settler = it.settler();
    for (in_doubt, cause) in doubts {
        let mut error = it.rig.store.silence();
        error.cause = cause;
        settler.keep([Settlement { job: job(1), action: Action::Acknowledge, in_doubt }], error);
    }
    assert_eq!(Vec::from_iter(settler.stuck.iter().map(|it| it.in_doubt)), [false, true, true, true]);
}

#[test]
fn what_redis_refuses_stays_held_holds_up_nothing_and_is_settled_once_it_can_be() {
    let it = Settling::on(Rig::holding(2));
    it.rig.ask("SET @dead x");
    it.run(job(1), it.burial(1));
    it.until(|| it.said().contains("OutageStarted"));
    it.run(job(2), Action::Retry(HOUR));
    it.until_holding(1);
    it.rig.ask("DEL @dead");
    it.until(|| it.said().contains("OutageEnded"));
    assert_eq!((it.rig.dead(), it.group.table.load().0), ("1-0".into(), 0));
}

#[test]
fn a_new_try_goes_on_only_while_it_makes_progress() {
    let it = Settling::on(Rig::holding(130));
    let mut settler = it.settler();
    settler.stuck.extend((1..=130).map(|n| Settlement { job: job(n), action: it.burial(n), in_doubt: false }));
    it.rig.ask("SET @dead x");
    it.rig.tokio.block_on(settler.try_again());
    assert_eq!((settler.stuck.len(), settler.stuck[0].job.entry.id()), (130, id(65)));
    it.rig.ask("DEL @dead");
    it.rig.tokio.block_on(settler.try_again());
    assert_eq!((settler.stuck.len(), it.rig.ask("XLEN @dead")), (0, "130".into()));
}

#[test]
fn the_end_of_an_entry_that_redis_lists_for_its_key_wakes_the_recovery() {
    let it = Settling::on(Rig::holding(2));
    for (n, is_listed) in [(1, false), (2, true)] {
        let keys = Admitted { idempotency: None, order: None, ticket: Some(ticket("k", id(n))), is_listed };
        let (job, action) = (Job { keys: Some(Box::new(keys)), ..job(n) }, Action::Acknowledge);
        it.rig.tokio.block_on(it.settler().try_all(vec![Settlement { job, action, in_doubt: false }]));
        assert_eq!(futures_util::FutureExt::now_or_never(it.group.lanes[0].scheduled.notified()).is_some(), is_listed);
    }
}
