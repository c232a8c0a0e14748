//! Admission, and entries that follow an earlier one of their order key.

use super::room::room_to_read;
use super::*;
use crate::store::{Claimed, DedupeCheck, OrderAnswer};

fn ordered(options: Options) -> Engine {
    engine(|_| set(options, |it| it.order_by = true))
}

fn keys(key: &str) -> Option<Box<JobKeys>> {
    Some(Box::new(JobKeys { key: Some(key.into()), is_ordered: true, ..JobKeys::default() }))
}

/// Delivers entries, and reads their keys.
fn page_of(engine: &mut Engine, jobs: impl IntoIterator<Item = Job>, key: impl Fn(u64) -> String) -> Page {
    deliver(engine, jobs);
    let mut page = engine.poll_admission(0, usize::MAX).unwrap();
    page.0.iter_mut().for_each(|(job, _)| job.keys = keys(&key(job.entry.id().millis())));
    engine.handle_keys_read(&mut page);
    page
}

fn admit(engine: &mut Engine, entries: std::ops::Range<u64>, key: &str) {
    let page = page_of(engine, entries.map(job), |_| key.into());
    engine.handle_admitted(0, page, Instant::now());
}

fn finish_next(engine: &mut Engine, count: usize) {
    for _ in 0..count {
        let job = start(engine, Instant::now()).unwrap();
        finish(engine, job, Verdict::Acknowledge);
        settle_all(engine);
    }
}

/// How many followers each of so many new keys may get.
fn most_followers(engine: &mut Engine, keys: u64) -> Vec<usize> {
    let page = page_of(engine, (9000..9000 + keys).map(job), |n| n.to_string());
    engine.poll_order_questions(0, &page).0.iter().map(|question| question.most_followers).collect()
}

fn quick(options: Options) -> Engine {
    let mut engine = ordered(options);
    engine.pace.ran(1, Duration::from_micros(1), Instant::now());
    engine
}

#[test]
fn the_keys_of_a_page_share_the_room_for_entries_that_come_back() {
    assert_eq!(most_followers(&mut ordered(Options::new()), 1), [2], "nothing has run yet");
    assert_eq!(most_followers(&mut quick(Options::new()), 3), [170; 3]);
    assert_eq!(most_followers(&mut quick(Options::new().key_concurrency(1)), 1), [16]);
    assert_eq!(most_followers(&mut quick(Options::new().read_ahead(12)), 4), [1, 1, 0, 0]);

    let mut engine = quick(Options::new().read_ahead(100).read_ahead_bytes(1000));
    engine.poll_room(Taker { partition: 0, role: ConsumerRole::Recovery }, 5, Instant::now());
    assert_eq!(most_followers(&mut engine, 2), [21; 2]);
    assert_eq!(engine.poll_order_questions(0, &Page::default()).1, 500 - 2 * job(1).entry.size());

    let mut engine = quick(Options::new());
    (0..31).for_each(|n| admit(&mut engine, n..n + 1, &n.to_string()));
    admit(&mut engine, 100..110, "9000");
    assert_eq!(most_followers(&mut engine, 1), [1536 / 32 - 10]);
}

#[test]
fn a_retry_brings_no_followers_and_an_answer_sends_only_later_entries_to_wait() {
    let mut engine = quick(Options::new());
    let retry = Job { record: Some(Box::default()), ..job(1) };
    let mut page = page_of(&mut engine, [retry, job(3), job(2)], |_| "k".into());
    let (questions, _) = engine.poll_order_questions(0, &page);
    assert_eq!((questions[0].most_followers, &questions[0].ids), (0, &vec![id(1), id(2), id(3)]));
    let follower = Claimed { entry_ref: entry_ref(4), deliveries: 7, record: None, entry: job(4).entry };
    let answer = OrderAnswer { followers: vec![follower], first_waiting: Some(id(2)) };
    let followers = page.apply_order(0, &questions, vec![answer], |_| Box::default());
    assert!(page.0.iter().map(|(_, verdict)| verdict.is_some()).eq([false, true, false]));
    assert_eq!((followers[0].lease.deliveries, followers[0].lane().map(|key| &**key)), (7, Some("k")));
}

#[test]
fn only_entries_that_would_run_ask_for_their_idempotency_keys_the_earliest_first() {
    let with_key = |n: u64| Job {
        keys: Some(Box::new(JobKeys { idempotency: Some(n.to_string()), ..JobKeys::default() })),
        ..job(n)
    };
    let asking = [4, 3, 2, 1].map(|n| (with_key(n), None));
    let mut page = Page([(with_key(0), Some(Verdict::Release)), (job(0), None)].into_iter().chain(asking).collect());
    assert_eq!(Vec::from_iter(page.idempotency_keys().into_iter().map(|(_, key)| key)), ["1", "2", "3", "4"]);
    let checks = vec![DedupeCheck::New, DedupeCheck::HasSteps, DedupeCheck::Duplicate, DedupeCheck::Contested(SECOND)];
    page.apply_duplicates(checks, &mut Contention::default(), Instant::now());
    let has_steps = |job: &Job| job.keys.as_ref().is_some_and(|keys| keys.has_steps);
    let results = page.0.iter().map(|(job, verdict)| (job.idempotency_key(), has_steps(job), verdict.clone()));
    let contested = Verdict::Wait { delay: SECOND, cause: WaitCause::BehindCopy };
    let expected = [
        (None, false, Some(contested)),
        (None, false, Some(Verdict::Duplicate)),
        (Some("2"), true, None),
        (Some("1"), false, None),
    ];
    assert_eq!(Vec::from_iter(results.skip(2)), expected);
}

#[test]
fn followers_crowd_the_engine_at_half_of_either_limit_and_take_room_only_beyond_their_own() {
    let size = job(1).entry.size();
    for (options, entries, is_crowded) in [
        (Options::new().read_ahead(10), 5, false),
        (Options::new().read_ahead(10), 6, true),
        (Options::new().read_ahead_bytes(6 * size), 3, false),
        (Options::new().read_ahead_bytes(6 * size), 4, true),
        (Options::new().read_ahead_bytes(1), 1, false),
    ] {
        let mut engine = ordered(options);
        admit(&mut engine, 0..entries, "k");
        assert_eq!((wakes(&mut engine, Wakeup::Crowded), engine.poll_crowded().is_some()), (is_crowded, is_crowded));
    }
    let mut engine = ordered(Options::new());
    admit(&mut engine, 0..2052, "k");
    assert_eq!(room_to_read(&mut engine), 16 - 1 - 3);
}

#[test]
fn the_followers_of_a_slow_key_are_spilled_only_while_a_worker_is_idle_and_the_group_is_slow() {
    // The key `slow` has one entry running and five followers, and `other` has just finished some of its own.
    for (concurrency, finished, is_queue_empty, spilled) in [
        (3, 99, true, 4 + 2),
        (3, 100, true, 4),
        (3, 499, true, 4),
        (3, 500, true, 0),
        (2, 0, true, 0),
        (3, 0, false, 0),
    ] {
        let mut engine = ordered(Options::new().concurrency(concurrency).read_ahead(10));
        admit(&mut engine, 0..6, "slow");
        start(&mut engine, Instant::now());
        admit(&mut engine, 10..114 + finished, "other");
        finish_next(&mut engine, 100);
        assert!(engine.poll_crowded().is_some());
        finish_next(&mut engine, finished as usize);
        if is_queue_empty {
            start(&mut engine, Instant::now());
        }
        engine.handle_spill();
        assert_eq!(
            (settle_all(&mut engine).len(), engine.lanes.followers()),
            (spilled, 8 - spilled),
            "{concurrency} {finished}"
        );
    }
    let mut engine = ordered(Options::new());
    admit(&mut engine, 0..6, "slow");
    start(&mut engine, Instant::now());
    engine.handle_spill();
    assert_eq!(engine.lanes.followers(), 5, "they crowd nothing");
}

#[test]
fn entries_that_go_to_wait_let_more_be_read_until_their_keys_are_coming_back() {
    let block = |engine: &mut Engine, entries: std::ops::Range<u64>| {
        let mut page = page_of(engine, entries.map(job), |_| "blocked".into());
        page.0.iter_mut().for_each(|(_, verdict)| *verdict = Some(Verdict::hand_back(WaitCause::BehindKey)));
        engine.handle_admitted(0, page, Instant::now());
        settle_all(engine);
    };
    let rooms = [10, 2048].map(|entries| {
        let mut engine = ordered(Options::new());
        block(&mut engine, 0..entries);
        room_to_read(&mut engine)
    });
    assert_eq!(rooms, [16 + 20, 16]);

    let outputs = Verdict::Publish(Arc::default());
    for (lease, key, verdict, is_coming_back) in [
        (Lease::FROM_ROOM, keys as fn(&str) -> _, Verdict::Acknowledge, true),
        (Lease::FROM_ROOM, keys, outputs, true),
        (Lease::FROM_ROOM, keys, Verdict::retry(SECOND), false),
        (Lease::FIRST, keys, Verdict::Acknowledge, false),
        (Lease::FROM_ROOM, |_| Some(Box::default()), Verdict::Acknowledge, false),
    ] {
        let mut engine = ordered(Options::new());
        let come_back = |engine: &mut Engine, n| run(engine, Job { lease, keys: key("k"), ..job(n) }, verdict.clone());
        (1000..1003).for_each(|n| come_back(&mut engine, n));
        block(&mut engine, 0..129);
        assert_eq!([room_to_read(&mut engine) == 0, wakes(&mut engine, Wakeup::Crowded)], [is_coming_back; 2]);
        let woken = (2000..2010).map(|n| {
            come_back(&mut engine, n);
            wakes(&mut engine, Wakeup::Room)
        });
        assert!(woken.eq((0..10).map(|at| is_coming_back && at == 8)));
    }
}

#[test]
fn entries_that_come_with_an_answer_follow_their_key_and_closing_releases_all_that_have_not_started() {
    let mut engine = ordered(Options::new());
    let mut page = page_of(&mut engine, [job(1)], |_| "k".into());
    engine.handle_followers(&mut page, Vec::from([2, 3].map(|n| Job { keys: keys("k"), ..job(n) })), Instant::now());
    assert_eq!(engine.unadmitted(), 3);
    engine.handle_admitted(0, page, Instant::now());
    let mut late = page_of(&mut engine, [job(4)], |_| "j".into());
    deliver(&mut engine, [job(5)]);
    assert_eq!((queued(&engine), engine.lanes.followers(), engine.unadmitted()), (vec![1], 2, 2));
    engine.handle_close(0);
    late.0[0].1 = Some(Verdict::Duplicate);
    engine.handle_admitted(0, late, Instant::now());
    assert_eq!([engine.ledger.len(), engine.lanes.followers(), engine.unadmitted()], [0; 3]);
}
