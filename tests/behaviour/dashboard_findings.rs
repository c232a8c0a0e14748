//! The overview shows every trouble, the worst first.

use stream_runtime_suite::web::{ask, get};

use crate::dashboard::{OF, serve};
use crate::prelude::*;
use crate::streamctl::at;

fn attention(page: &str) -> &str {
    page.split_once("Needs attention").unwrap().1.split_once("</section>").unwrap().0
}

#[test]
fn groups_that_fail_hang_are_paused_or_have_only_dead_letters_need_attention() {
    let rig = Rig::start();
    let in_stream = |stream: &'static str| rig.worker(stream, |options| options.stream(stream).retry(Fixed::new(HOUR)));
    let _workers = ["orders", "hung", "halted", "dying", "healthy"].map(in_stream);
    block_on(block_on(rig.admin().group("halted", "workers")).unwrap().pause()).unwrap();
    until("the worker knows", || _workers[2].status().gate == GateState::Paused);
    rig.add_many(0..300, "fail 1");
    let (seconds, _): (u64, u64) = rig.ask("TIME");
    rig.run(&format!("XADD hung {}-0 n 1000 gate {}", (seconds - 480) * 1000, rig.gate("never")));
    rig.run("XADD halted * n 1001");
    rig.run("XADD dying * n 1002 fail 1 how permanent");
    until("all have run", || {
        rig.journal.run_count() == 302 && rig.status().waiting == 300 && rig.journal.has("DeadLettered")
    });

    let (_site, url) = serve(rig.admin(), same);
    let page = get(&format!("{url}/overview"));
    assert_has(
        attention(&page),
        &[
            "20 of its latest 20 entries have failed",
            "8 minutes ago",
            "it is paused",
            "it has dead letters",
            "press Resume",
        ],
    );
    assert!(!attention(&page).contains("streamctl") && !attention(&page).contains("healthy"));
    let place = |stream: &str| page.find(&format!(">{stream}</a>")).unwrap();
    assert!(["orders", "hung", "halted", "dying"].iter().all(|stream| place(stream) < place("healthy")));
}

#[test]
fn among_many_groups_with_no_consumer_the_one_with_a_backlog_comes_first() {
    let rig = Rig::start();
    rig.add_many(0..3000, "");
    for n in 0..100 {
        rig.run(&format!("XGROUP CREATE a-{n} idle $ MKSTREAM"));
        rig.run(&format!("XGROUP CREATE orders a-{n} $"));
    }
    rig.run("XGROUP CREATE orders workers 0");
    let (_site, url) = serve(rig.admin(), same);
    let page = get(&format!("{url}/overview"));
    assert_has(attention(&page), &["group workers of orders", "3,000 entries"]);
    assert!(page.split_once("<td class=\"text\">").unwrap().1.split_once("</a>").unwrap().0.ends_with(">workers"));
}

#[test]
fn a_group_at_its_rate_and_a_throttled_one_say_why_and_what_helps() {
    let rig = Rig::start();
    let _worker = rig.worker("a", |options| options.rate(5, SECOND));
    rig.add_many(0..1000, "");
    let (_site, url) = serve(rig.admin(), same);
    until("it says so", || get(&format!("{url}/group?{OF}")).contains("wait for its rate of 5/s"));
    assert_eq!(rig.status().backlog, 1);
    rig.run("HSET {orders}:workers:throttle until 9000000000000 length 60000");
    until("it says so", || get(&format!("{url}/group?{OF}")).contains("a handler has throttled it"));
}

#[test]
fn a_cron_is_listed_before_its_first_tick_fires_once_for_two_clicks_and_goes_with_its_option() {
    let rig = Rig::start();
    let (list, cursor) = (|| at(&rig.server.url(), "cron list"), |options: Options| options.cursor("workers"));
    let worker = rig.worker("a", |options| cursor(options).cron("0 3 29 2 *"));
    until("it is listed", || list().contains("0 3 29 2 *"));
    worker.stop();
    let (_site, url) = serve(rig.admin(), same);
    assert_has(get(&format!("{url}/overview?q=cron")), &["cron 0 3 29 2 *"]);
    let fire = || ask("POST", &format!("{url}/fire?stream=orders"), &[], "").text;
    assert_has(fire(), &["Not running yet", "until a worker starts"]);
    assert_has(fire(), &["has added no other"]);
    assert!(
        rig.count("XLEN orders") == 1 && block_on(rig.admin().status("orders")).unwrap().cron.unwrap().last.is_some()
    );

    rig.run("HSET {orders}:scheduled=cron next 1000");
    assert_has(at(&rig.server.url(), "doctor"), &["missed a tick", "cron remove"]);
    let _worker = rig.worker("a", cursor);
    until("it is gone", || list().contains("There is no cron"));
    assert_has(at(&rig.server.url(), "cron remove orders"), &["forgotten"]);
    assert_eq!(rig.count("EXISTS {orders}:scheduled=cron"), 0);
}
