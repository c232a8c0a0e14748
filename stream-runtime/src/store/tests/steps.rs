use super::prelude::*;

#[test]
fn loading_steps_says_whether_the_lease_still_holds() {
    let rig = Rig::with_every_lease_status();
    let is_ours = |n, lease| rig.go(rig.load_steps(entry_ref(n), Some(lease))).is_ours;
    assert_eq!(Vec::from_iter((1..=7).filter(|n| is_ours(*n, LEASE))), [1, 5]);

    rig.go(rig.wait(&[waiting(1, NOW)]));
    assert_eq!(rig.take(TERMS, 9), "1-0 2");
    let lease = |deliveries| Lease { deliveries, ..Lease::FROM_ROOM };
    assert_eq!([LEASE, lease(1), lease(2)].map(|lease| is_ours(1, lease)), [false, false, true]);
    assert!(!rig.go(rig.consumer("b").load_steps(entry_ref(1), Some(lease(2)))).is_ours);

    rig.go(rig.complete(&[Completion { entry_ref: entry_ref(1), idempotency_key: None }]));
    assert!(!is_ours(1, lease(2)));
}
