//! Entries between their verdict and Redis's answer.

use super::*;

#[test]
fn a_success_is_a_plain_acknowledgement_unless_its_records_need_a_script() {
    let keyed = |idempotency: Option<&str>| {
        let keys = JobKeys { idempotency: idempotency.map(Into::into), ..JobKeys::default() };
        Job { keys: Some(Box::new(keys)), ..job(1) }
    };
    for (job, is_plain) in [
        (job(1), true),
        (keyed(None), true),
        (keyed(Some("i")), false),
        (Job { lease: Lease::FROM_ROOM, ..job(1) }, false),
    ] {
        let mut engine = engine(|options| options);
        run(&mut engine, job, Verdict::Acknowledge);
        assert!(wakes(&mut engine, if is_plain { Wakeup::Acks(0) } else { Wakeup::Settlements(0) }));
        assert_eq!(engine.settlements[0].next_acks(), is_plain.then(|| vec![id(1)]));
        assert_eq!(engine.poll_settlements(0, Try::First).map(|page| page.len()), (!is_plain).then_some(1));
    }
}

#[test]
fn an_entry_and_its_bytes_are_held_until_redis_has_answered() {
    let mut engine = engine(|options| options);
    [1, 2].into_iter().for_each(|n| run(&mut engine, job(n), Verdict::Acknowledge));
    engine.handle_acknowledged(0, &[id(1)], Instant::now());
    assert_eq!((engine.ledger.unfinished(), engine.ledger.bytes()), (vec![id(2)], job(2).entry.size()));
    assert!(!wakes(&mut engine, Wakeup::Empty));
    engine.handle_acknowledged(0, &[id(2)], Instant::now());
    assert!(wakes(&mut engine, Wakeup::Empty));
    run(&mut engine, job(3), Verdict::RunAlone);
    let alone = start(&mut engine, Instant::now()).unwrap();
    assert!(alone.runs_alone && engine.ledger.arrivals_if_empty().is_none());
    finish(&mut engine, alone, Verdict::Release);
    assert_eq!(engine.ledger.arrivals_if_empty(), Some(3));
}

#[test]
fn with_noack_only_what_a_stop_cut_short_is_unfinished() {
    let mut engine = engine(Options::noack);
    run(&mut engine, job(1), Verdict::Acknowledge);
    run(&mut engine, job(2), Verdict::hand_back(WaitCause::Surplus));
    assert_eq!((engine.ledger.unfinished(), engine.settlements[0].next_acks()), (vec![id(2)], None));
}

/// How many settlements each page has.
fn pages(engine: &mut Engine, settlements: impl IntoIterator<Item = (Job, Verdict)>) -> Vec<usize> {
    let settlements = settlements.into_iter().map(|(job, verdict)| Settlement { job, verdict, in_doubt: false });
    settlements.for_each(|settlement| _ = engine.settlements[0].push(settlement, &mut engine.agenda));
    std::iter::from_fn(|| engine.poll_settlements(0, Try::First)).map(|page| page.len()).take(9).collect()
}

#[test]
fn a_page_of_settlements_is_bounded_in_number_and_is_smaller_during_a_stop() {
    let (mut engine, retries) =
        (engine(|options| options), |count| (0..count).map(|n| (job(n), Verdict::retry(SECOND))));
    assert_eq!(pages(&mut engine, retries(2049)), [2048, 1]);
    engine.handle_stop();
    assert_eq!(pages(&mut engine, retries(513)), [512, 1]);
}

#[test]
fn a_page_of_settlements_is_bounded_in_the_bytes_that_its_scripts_copy_and_never_splits_a_batch_with_outputs() {
    let mut engine = engine(|options| options);
    let large = |verdict: Verdict| [1, 2, 3].map(|n| (of_size(SCRIPT_BYTES * 2 / 5, n), verdict.clone()));
    assert_eq!(pages(&mut engine, large(Verdict::retry(SECOND))), [2, 1]);
    assert_eq!(pages(&mut engine, large(Verdict::Duplicate)), [3]);

    let batch = |entries, bytes| {
        let verdict = Verdict::Publish(Arc::new(Outputs { messages: Vec::new(), bytes }));
        (0..entries).map(move |n| (job(n), verdict.clone()))
    };
    assert_eq!(pages(&mut engine, batch(3, SCRIPT_BYTES).chain(batch(2, 0)).chain(batch(4, 1))), [5, 4]);
    assert_eq!(pages(&mut engine, batch(3, SCRIPT_BYTES + 1).chain(batch(3000, 0)).chain(batch(1, 0))), [3, 3000, 1]);
}

#[test]
fn the_outputs_of_a_batch_take_room_once_until_they_are_settled() {
    let mut engine = engine(|options| options.read_ahead_bytes(1000));
    assert!(engine.has_room_for(9999), "an entry that is alone always fits");
    let verdict = Verdict::Publish(Arc::new(Outputs { messages: Vec::new(), bytes: 100 }));
    [1, 2].into_iter().for_each(|n| run(&mut engine, job(n), verdict.clone()));
    run(&mut engine, job(3), Verdict::Publish(Arc::new(Outputs { messages: Vec::new(), bytes: 50 })));
    let free = 1000 - 100 - 50 - 3 * job(1).entry.size();
    assert_eq!([free, free + 1].map(|bytes| engine.has_room_for(bytes)), [true, false]);
    settle_all(&mut engine);
    assert_eq!(engine.ledger.bytes(), 0);
}
