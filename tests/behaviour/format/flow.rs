//! The keys of rates, limits, throttles, a breaker and `fair_by`. In the fixture they do not expire.

use stream_runtime_suite::task::work_in_turns;

use super::writing::{compare_with_fixture, keys, old};
use super::*;

fn handlers(builder: Builder, rate: u32) -> Builder {
    let gated = move |options: Options| options.idle(SECOND).retry(Fixed::new(ms(1))).rate(rate, SECOND).breaker(5);
    builder
        .limit("smtp", Limit::new().rate(1, SECOND))
        .register_with(work_in_turns, gated)
        .register_with(work, |options| options.idle(SECOND).stream("mail").limit("smtp"))
        .register_with(work, |options| options.idle(SECOND).stream("calls"))
}

#[test]
fn the_keys_of_the_gate_open_and_drain() {
    FORMATS.into_iter().for_each(|format| check_and_drain(opened(&format!("{format}-flow"))));
}

fn check_and_drain(rig: Rig) {
    let (admin, orders) = (rig.admin(), rig.status());
    assert!(orders.gate == GateState::BreakerOpen && orders.set_aside > 50);
    for stream in ["mail", "calls"] {
        assert_eq!(block_on(admin.status(stream)).unwrap().groups[0].gate, GateState::Throttled);
        let group = block_on(admin.group(stream, "workers")).unwrap();
        block_on(group.resume()).unwrap();
        assert_eq!(block_on(group.retry(EntryId::new(1, 0), false)).unwrap(), Retried::Due);
    }
    Rig::drain_with(handlers(rig.bare(), 1000));
    assert_eq!(rig.journal.successes(), Vec::from_iter(0..102));
}

#[test]
fn the_fixture_has_every_key_of_the_gate() {
    let rig = Rig::start();
    rig.add_many(0..100, "key acme fail_in old");
    let worker = Running::start(handlers(old(&rig), 2));
    until("an entry has been tried", || rig.count("EXISTS {orders}:workers:tried") == 1);
    for (stream, n) in [("mail", 100), ("calls", 101)] {
        rig.run(&format!("XADD {stream} 1 n {n} fail_in old how throttle delay {}", CENTURY.as_millis()));
    }
    let throttles = ["{calls}:workers:throttle", "{smtp}:limit=throttle"];
    until("both are throttled", || throttles.iter().all(|key| rig.count(&format!("EXISTS {key}")) == 1));
    worker.stop();
    // The rates' records expire within a second or two, and may be gone by now.
    ["{orders}:workers:rate", "{smtp}:limit=rate"].iter().for_each(|key| rig.run(&format!("HSETNX {key} next 1")));
    keys(&rig).iter().for_each(|(_, key)| rig.run(&format!("PERSIST {key}")));
    compare_with_fixture(&rig, "v2-flow");
}
