//! Who gets room for more entries, and entries that only pass through.

use super::*;

const READER: Taker = Taker { partition: 0, role: ConsumerRole::Reader };
const SWEEP: Taker = Taker { partition: 0, role: ConsumerRole::Recovery };

/// How many entries this taker could get now.
pub(super) fn room(engine: &mut Engine, taker: Taker) -> usize {
    let grant = engine.poll_room(taker, usize::MAX, Instant::now());
    engine.handle_left_line(taker, Instant::now());
    grant.inspect(|grant| engine.handle_room_returned(*grant, Instant::now())).map_or(0, |grant| grant.entries)
}

pub(super) fn room_to_read(engine: &mut Engine) -> usize {
    room(engine, READER)
}

/// With four workers, and a backlog that it sets aside.
fn setting_aside(options: Options) -> Engine {
    let mut engine = engine(|_| set(options.concurrency(4), |it| it.fair_by = true));
    engine.turns.handle_count(0, 1);
    engine.poll_turns(Instant::now());
    engine
}

fn pass(engine: &mut Engine, entries: std::ops::Range<u64>) {
    engine.handle_passing(entries.map(|n| ("k".into(), job(n))).collect(), Instant::now(), Instant::now());
}

#[test]
fn every_entry_before_or_in_a_run_takes_room_and_a_grant_has_the_bytes_that_are_left() {
    let mut engine = engine(|options| {
        set(options.concurrency(20).dedupe(SECOND).key_concurrency(1).read_ahead_bytes(1000), |it| it.key = true)
    });
    let with_slot = |n| Job { keys: Some(Box::default()), ..job(n) };
    deliver(&mut engine, (1..=2).map(job).chain((3..=5).map(|n| keyed(n, "k"))).chain((6..=10).map(with_slot)));
    start(&mut engine, Instant::now());
    let grant = engine.poll_room(READER, 99, Instant::now()).unwrap();
    assert_eq!(
        (grant.entries, grant.bytes, engine.pace.entry_size()),
        (10, 1000 - 10 * job(1).entry.size(), job(1).entry.size())
    );
}

#[test]
fn a_single_partition_stops_reading_while_its_settler_is_far_behind() {
    let mut engine = Engine::new(&Options::new(), 1, Instant::now());
    let rooms = [0..2047, 2047..2048].map(|entries| {
        entries.for_each(|n| run(&mut engine, job(n), Verdict::retry(SECOND)));
        room_to_read(&mut engine) > 0
    });
    assert_eq!(rooms, [true, false]);
}

#[test]
fn room_is_offered_only_while_some_is_free_and_a_taker_waits_for_it() {
    let (mut engine, now) = (engine(|options| options.concurrency(1)), Instant::now());
    let grant = engine.poll_room(READER, 9, now).unwrap();
    assert!(engine.poll_room(SWEEP, 9, now).is_none() && wakeups(&mut engine).is_empty());
    engine.handle_left_line(READER, now);
    assert_eq!(wakeups(&mut engine), []);
    engine.handle_room_returned(grant, now);
    assert_eq!(wakeups(&mut engine), [Wakeup::Room]);
    assert!(engine.poll_room(READER, 9, now).is_none(), "the sweep is next");
    assert!(engine.poll_room(READER, 9, now).is_none() && wakeups(&mut engine).is_empty());
    engine.gate.set_paused(0, true);
    assert!(engine.poll_room(SWEEP, 9, now).is_none() && wakes(&mut engine, Wakeup::Room), "it has left the line");
    assert!(engine.poll_room(SWEEP, 9, now).is_none() && wakeups(&mut engine).is_empty());
    engine.handle_left_line(READER, now);
    assert_eq!(wakeups(&mut engine), []);
}

#[test]
fn behind_a_rate_there_is_room_for_one_run_and_half_of_those_that_have_just_started() {
    let mut engine = engine(|options| options.batch(3).rate(1, SECOND));
    (0..10).for_each(|_| engine.queue.count_start());
    assert_eq!(room_to_read(&mut engine), 3 + 5);
}

#[test]
fn a_backlog_is_set_aside_only_if_single_runs_are_slow_or_held_back() {
    let (now, micro) = (Instant::now(), Duration::from_micros(1));
    for (options, runs, each, expected) in [
        (Options::new(), 1999, SECOND, true),
        (Options::new(), 2000, SECOND, false),
        (Options::new(), 1, micro, false),
        (Options::new().rate(1, SECOND), 1, micro, true),
        (Options::new().batch(2), 1, SECOND, false),
    ] {
        let mut engine = Engine::new(&options, 1, now);
        engine.pace.ran(runs, each * runs as u32, now);
        engine.turns.handle_count(0, 1);
        assert_eq!((engine.poll_turns(now), engine.turns.sets_aside(0)), (vec![0], expected), "{runs} {each:?}");
    }
}

#[test]
fn entries_that_pass_through_run_only_on_idle_workers_and_take_room_of_their_own() {
    let mut engine = setting_aside(Options::new().dedupe(SECOND));
    deliver(&mut engine, [job(1), keyed(2, "k"), keyed(3, "k")]);
    start(&mut engine, Instant::now());
    wakeups(&mut engine);
    pass(&mut engine, 4..7);
    assert!(wakes(&mut engine, Wakeup::Worker));
    assert_eq!([READER, SWEEP].map(|taker| room(&mut engine, taker)), [2046, 0]);
    assert!(wakes(&mut engine, Wakeup::Room));
    let page = engine.poll_settlements(0, Try::First).unwrap();
    assert_eq!((numbers(page.iter().map(|it| &it.job)), page[0].job.key().map(|key| &**key)), (vec![5, 6], Some("k")));

    let mut engine = setting_aside(Options::new().rate(1, SECOND));
    wakeups(&mut engine);
    pass(&mut engine, 0..2048);
    assert_eq!((queued(&engine), room_to_read(&mut engine)), (vec![], 0));
    assert_eq!(wakeups(&mut engine), [Wakeup::Settlements(0)]);
}

#[test]
fn only_the_reader_stops_at_a_full_waiting_room_and_nothing_passes_during_a_pause() {
    let mut engine = setting_aside(Options::new());
    engine.handle_pause(0, true);
    assert_eq!(room_to_read(&mut engine), 0);
    engine.handle_pause(0, false);
    engine.turns.handle_count(0, u64::MAX);
    assert_eq!([READER, SWEEP].map(|taker| room(&mut engine, taker)), [0, 4]);
    engine.poll_turns(Instant::now());
    engine.pace.ran(1, Duration::ZERO, Instant::now());
    engine.poll_turns(Instant::now());
    assert!(!engine.turns.sets_aside(0) && room_to_read(&mut engine) == 0);
}

#[test]
fn an_open_breaker_passes_over_its_stride_and_keeps_the_last_entry_for_a_trial() {
    for (fair_by, cause) in [(false, WaitCause::Breaker), (true, WaitCause::Turn)] {
        let mut engine = engine(|options| set(options.breaker(1), |it| it.fair_by = fair_by));
        engine.handle_breaker(BreakerNews::Round { failed_trials: 0, waiting: 0 });
        let grant = engine.poll_room(READER, 60, Instant::now()).unwrap();
        assert_eq!((grant.is_for_passing, room_to_read(&mut engine)), (true, 4));
        pass(&mut engine, 0..3);
        wakeups(&mut engine);
        engine.handle_room_returned(grant, Instant::now());
        assert_eq!((wakes(&mut engine, Wakeup::Room), room_to_read(&mut engine)), (true, 61));
        assert_eq!((settle_all(&mut engine), queued(&engine)), (vec![(0, cause), (1, cause)], vec![2]));
    }
}
