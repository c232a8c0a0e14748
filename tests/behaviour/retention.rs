use crate::prelude::*;

fn trim(rig: &Rig, window: Retention) -> (u64, Option<String>) {
    let trimmed = block_on(rig.admin().trim("orders", window)).unwrap();
    (trimmed.removed, trimmed.held_by)
}

fn first(rig: &Rig) -> String {
    rig.entries("orders").remove(0).0
}

#[test]
fn retention_keeps_what_any_group_has_pending_or_unread() {
    for window in [Retention::new().max_length(0), Retention::new().max_age(SECOND)] {
        let rig = Rig::start();
        (1..=100).for_each(|n| rig.run(&format!("XADD orders {n}-0 n {n}")));
        rig.run("XGROUP CREATE orders done $");
        rig.run("XGROUP CREATE orders workers 9-0");
        rig.abandon("slow", 41);
        (11..=50).for_each(|n| rig.run(&format!("XACK orders workers {n}-0")));
        assert_eq!((trim(&rig, window), first(&rig)), ((9, Some("workers".into())), "10-0".into()));
        rig.run("XACK orders workers 10-0");
        assert_eq!((trim(&rig, window), first(&rig)), ((41, Some("workers".into())), "51-0".into()));
        rig.run("XGROUP DESTROY orders workers");
        assert_eq!(trim(&rig, window), (50, None));
    }
}

#[test]
fn a_window_is_kept_exactly_however_much_lies_before_it() {
    let rig = Rig::start();
    (1..=3).for_each(|n| rig.run(&format!("XADD orders {n}-0 n {n}")));
    let ids = rig.add_many(0..35_000, "");
    assert_eq!(trim(&rig, Retention::new()), (0, None));
    assert_eq!(trim(&rig, Retention::new().max_age(3600 * SECOND).max_length(99_999)), (3, None));
    assert_eq!((trim(&rig, Retention::new().max_length(1234)).0, &first(&rig)), (33_766, &ids[33_766]));
}

#[test]
fn the_runtime_trims_says_who_holds_it_back_and_keeps_dead_letters_unless_told() {
    let (rig, window) = (Rig::start(), Retention::new().max_length(2));
    rig.run("XGROUP CREATE orders audit 0 MKSTREAM");
    rig.add_many(0..10, "fail 1 how permanent");
    let first = rig.worker("a", |options| options.retention(window));
    rig.until_line("held_by: Some(\"audit\")");
    assert_eq!(rig.count("XLEN orders"), 10);
    rig.run("XGROUP DESTROY orders audit");
    until("it is trimmed", || rig.count("XLEN orders") == 2 && rig.dead().len() == 10);
    first.stop();
    let _second = rig.worker("b", |options| options.dead_letter_retention(window));
    until("the dead letters are trimmed", || rig.dead().len() == 2);
}

#[test]
fn the_runtime_trims_nothing_while_its_group_is_missing() {
    let rig = Rig::start();
    let _worker = rig.worker("a", |options| options.retention(Retention::new().max_length(0)));
    let mut harm = redis::pipe();
    harm.atomic().cmd("XGROUP").arg(("DESTROY", "orders", "workers")).cmd("ACL").arg(("SETUSER", "default", "-xgroup"));
    harm.exec(&mut rig.connect().unwrap()).unwrap();
    rig.add("n 1");
    throughout(SECOND, "it is kept", || rig.count("XLEN orders") == 1);
    rig.run("ACL SETUSER default +xgroup");
    rig.expect_once([1]);
}
