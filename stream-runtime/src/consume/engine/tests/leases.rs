//! Leases, their renewal, and entries that are trimmed or delivered again while they are held.

use super::*;

#[test]
fn a_delivery_that_came_meanwhile_is_acknowledged_after_a_success_and_else_runs_once_it_is_confirmed() {
    for is_finished in [true, false] {
        let mut engine = engine(|options| options);
        run(&mut engine, job(1), Verdict::retry(SECOND));
        let now = Instant::now();
        engine.handle_delivery([delivered(2, 1)], now, now);
        engine.handle_settled(
            0,
            Try::First,
            Settled { answered: vec![(job(1).id, is_finished)], refused: Vec::new() },
            now,
        );
        assert_eq!(
            (start(&mut engine, now).is_none(), engine.settlements[0].next_acks().is_some()),
            (true, is_finished)
        );
        engine.ledger.handle_renewed(0, [((entry_ref(1), delivered(2, 1).lease), Held)], (now, now));
        engine.handle_renewal_done(0);
        assert_eq!(start(&mut engine, now).map(|job| job.lease.deliveries), (!is_finished).then_some(2));
    }
}

#[test]
fn a_run_starts_only_within_three_quarters_of_idle_and_else_waits_for_a_renewal_in_its_place() {
    let (mut engine, now) = (engine(|options| options), Instant::now());
    let of_another_partition = Job { id: JobId { partition: 1, entry_ref: entry_ref(9) }, ..job(9) };
    engine.handle_delivery([job(1), job(2), of_another_partition, job(3)], now, now);
    assert!(start(&mut engine, now + 6 * SECOND - Duration::from_nanos(1)).is_some());
    assert_eq!([5, 6].map(|later| engine.may_still_run(job(1).id, now + later * SECOND)), [true, false]);
    assert!(start(&mut engine, now + 6 * SECOND).is_none() && wakes(&mut engine, Wakeup::Renewal(0)));
    engine.handle_renewal_done(0);
    assert!(wakes(&mut engine, Wakeup::Worker));
    assert_eq!([(); 3].map(|()| start(&mut engine, now).map(|job| job.entry.id())), [Some(id(2)), Some(id(3)), None]);
    engine.handle_renewal_done(0);
    assert!(!wakes(&mut engine, Wakeup::Worker));
}

#[test]
fn leases_are_renewed_once_they_have_aged_and_until_a_run_is_past_its_timeout() {
    let (mut engine, now) = (engine(|options| options.timeout(3 * SECOND)), Instant::now());
    engine.handle_delivery([job(1)], now, now);
    start(&mut engine, now);
    let due =
        |engine: &Engine, partition, seconds| engine.ledger.renewals(partition, 2 * SECOND, now + seconds * SECOND);
    assert_eq!([1, 2, 3, 4].map(|seconds| due(&engine, 0, seconds).len()), [0, 1, 1, 0]);
    assert_eq!((due(&engine, 0, 2), due(&engine, 1, 2)), (vec![(entry_ref(1), Lease::FIRST)], vec![]));
    engine.ledger.handle_renewed(0, [((entry_ref(1), Lease::FIRST), Lost)], (now, now));
    assert_eq!(due(&engine, 0, 2), []);
}

#[test]
fn a_renewal_decides_whether_an_entry_may_still_run_and_is_the_last_copy() {
    for (age, deliveries, asked_later, found, expected) in [
        (9, 1, true, Held, true),
        (1, 1, true, Lost, false),
        (1, 1, true, Vanished, true),
        (9, 1, true, Vanished, false),
        (9, 1, false, Trimmed, false),
        (1, 1, false, Lost, true),
        (1, 2, true, Lost, true),
    ] {
        let (mut engine, now) = (engine(|options| options), Instant::now() + 60 * SECOND);
        let (arrived, lease) = (now - age * SECOND, delivered(deliveries, 1).lease);
        engine.handle_delivery([job(1)], arrived, arrived);
        engine.ledger.handle_renewed(
            0,
            [((entry_ref(1), lease), found)],
            (if asked_later { now } else { arrived - SECOND }, now),
        );
        assert_eq!(
            [engine.ledger.last_copy(job(1).id, now).is_surely_ours, start(&mut engine, now).is_some()],
            [expected; 2],
            "{age} {found:?}"
        );
    }
}

#[test]
fn an_entry_that_was_deleted_needs_no_lease_since_nobody_else_can_get_it() {
    for (age, found) in [(9, Trimmed), (1, Vanished)] {
        let (mut engine, arrived) = (engine(|options| options), Instant::now());
        engine.handle_delivery([job(1)], arrived, arrived);
        engine.ledger.handle_renewed(0, [((entry_ref(1), Lease::FIRST), found)], (arrived, arrived + age * SECOND));
        let much_later = arrived + 60 * SECOND;
        assert!(
            engine.ledger.last_copy(job(1).id, much_later).is_surely_ours && start(&mut engine, much_later).is_some()
        );
    }
}

#[test]
fn one_script_renews_leases_of_one_kind_and_only_as_many_bytes_as_it_may_copy() {
    let mut engine = engine(|options| options);
    let large = [1, 2, 3].map(|n| of_size(SCRIPT_BYTES * 2 / 5, n));
    engine.handle_delivery(large.into_iter().chain([of_size(SCRIPT_BYTES, 4), job(5)]), Instant::now(), Instant::now());
    let page_size = |refs: &[EntryRef]| {
        engine.ledger.renewal_page_size(0, &Vec::from_iter(refs.iter().map(|entry_ref| (*entry_ref, Lease::FIRST))))
    };
    assert_eq!([[1, 2, 3], [4, 5, 1], [5, 1, 2]].map(|page| page_size(&page.map(entry_ref))), [2, 1, 3]);
    assert_eq!(
        engine.ledger.renewal_page_size(0, &[(entry_ref(5), Lease::FIRST), (entry_ref(9), Lease::FROM_ROOM)]),
        1
    );
}

#[test]
fn an_entry_that_is_trimmed_under_us_enters_the_room_once_and_leaves_it_after_its_acknowledgement() {
    let (mut engine, now) = (engine(|options| options), Instant::now());
    let of_another_partition = Job { id: JobId { partition: 1, entry_ref: entry_ref(4) }, ..job(4) };
    let large = [1, 2, 3].map(|n| of_size(SCRIPT_BYTES - of_size(SCRIPT_BYTES / 2, n).entry.size(), n));
    engine.handle_delivery(large.into_iter().chain([job(5), of_another_partition]), now, now);
    for (partition, n) in [(0, 1), (0, 2), (0, 3), (1, 4)] {
        engine.ledger.handle_renewed(partition, [((entry_ref(n), Lease::FIRST), Trimmed)], (now, now));
    }
    assert_eq!([(); 3].map(|()| engine.ledger.take_trimmed(0).len()), [2, 1, 0]);
    let is_in_room = engine.ledger.renewals(0, Duration::ZERO, now).into_iter().map(|(_, lease)| lease.is_in_room);
    assert!(is_in_room.eq([false, true, true, true]));
    let first = start(&mut engine, now).unwrap();
    finish(&mut engine, first, Verdict::Acknowledge);
    engine.handle_acknowledged(0, &[id(1)], now);
    assert_eq!(engine.poll_settlements(0, Try::First).map(|page| page[0].job.lease.is_in_room), Some(true));
}

#[test]
fn an_entry_that_comes_again_after_it_has_left_the_room_needs_only_a_plain_acknowledgement() {
    let mut engine = engine(|options| options);
    deliver(&mut engine, [job(1)]);
    engine.ledger.note_entering_room(job(1).id);
    let first = start(&mut engine, Instant::now()).unwrap();
    finish(&mut engine, first, Verdict::Release);
    run(&mut engine, job(1), Verdict::Acknowledge);
    deliver(&mut engine, [job(2)]);
    engine.ledger.note_entering_room(job(2).id);
    engine.handle_acknowledged(0, &[id(1)], Instant::now());
    assert_eq!(engine.ledger.unfinished(), [id(2)]);
}

#[test]
fn of_two_deliveries_the_later_one_counts_whichever_arrives_first() {
    for (deliveries, asked_earlier, expected) in [(1, true, 2), (1, false, 1), (2, true, 2), (3, true, 3)] {
        let (mut engine, now) = (engine(|options| options), Instant::now() + SECOND);
        engine.handle_delivery([delivered(2, 1)], now, now);
        engine.handle_delivery([delivered(deliveries, 1)], if asked_earlier { now - SECOND } else { now }, now);
        assert_eq!(engine.ledger.renewals(0, Duration::ZERO, now)[0].1.deliveries, expected);
        assert!(engine.ledger.last_copy(job(1).id, now).may_be_settled_elsewhere);
        assert_eq!(start(&mut engine, now).is_some(), deliveries == 1 && asked_earlier);
    }
}

#[test]
fn an_entry_had_an_earlier_holder_only_if_it_was_abandoned_and_was_not_trimmed_while_pending() {
    for (deliveries, status, expected) in [(1, Held, false), (2, Held, true), (2, Trimmed, false)] {
        let (mut engine, now) = (engine(|options| options), Instant::now());
        engine.handle_delivery([job(1), delivered(deliveries, 1)], now, now);
        engine.ledger.handle_renewed(0, [((entry_ref(1), delivered(deliveries, 1).lease), status)], (now, now));
        assert_eq!(engine.ledger.last_copy(job(1).id, now).may_be_settled_elsewhere, expected);
    }
}

#[test]
fn an_entry_from_the_room_that_is_gone_has_been_settled_elsewhere() {
    let mut engine = engine(|options| options);
    deliver(&mut engine, [Job { lease: Lease::FROM_ROOM, ..job(1) }]);
    assert!(engine.ledger.last_copy(job(1).id, Instant::now()).may_be_settled_elsewhere);
}

#[test]
fn a_later_delivery_starts_afresh_without_the_keys_or_the_timeout_of_the_run_before() {
    let (mut engine, now) = (engine(|options| options.timeout(SECOND)), Instant::now());
    engine.handle_delivery([job(1)], now, now);
    let first = start(&mut engine, now).unwrap();
    engine.handle_delivery([keyed(1, "k")], now, now);
    finish(&mut engine, first, Verdict::Release);
    assert!(engine.queue.ready()[0].keys.is_none() && engine.ledger.renewals(0, SECOND, now + 9 * SECOND).len() == 1);
    assert!(job(1).to_room(Some(&FailureRecord::default())).record.is_some());
}
