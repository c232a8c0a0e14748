//! The dashboard's pages about groups and streams.

use stream_runtime::admin::PendingState;
use stream_runtime_suite::web::{Site, ask, get};

use crate::dashboard::{OF, action, link, serve};
use crate::prelude::*;

#[test]
fn pending_entries_are_paged_by_state_and_one_opens_with_its_payload_and_whole_error() {
    let (rig, error) = (Rig::start(), format!("{} the end", "x".repeat(3000)));
    rig.add_many(0..2300, "fail 1");
    let deferred = rig.add_many(3000..3070, "fail 1 how defer delay 3600000 note <hello>");
    let held = rig.add(&format!("n 5000 gate {}", rig.gate("never")));
    let _worker = rig.worker("a", |options| options.retry(Fixed::new(3600 * SECOND)));
    until("all wait", || rig.status().waiting == 2370 && rig.journal.runs_of(5000).len() == 1);
    let write = "redis.call('HSET', KEYS[1], ARGV[1], cmsgpack.pack(1, '', 'deferred', '', 9, ARGV[2]))";
    rig.try_words::<()>(&["EVAL", write, "1", "{orders}:workers:records", &deferred[69], &format!("1 0 2 {error}")])
        .unwrap();
    let (_site, url) = serve(rig.admin(), same);
    let count = |state: &str| {
        let next = |page: &String| Some(get(&format!("{url}/{}", link(page, "rel=\"next\"")?)));
        let pages = std::iter::successors(Some(get(&format!("{url}/pending?{OF}&state={state}"))), next);
        pages.map(|page| page.matches("<tr data-key").count()).sum::<usize>()
    };
    assert_eq!(["", "waiting", "deferred", "held", "set_aside"].map(count), [2371, 2300, 70, 1, 0]);
    assert_has(get(&format!("{url}/pending-entry?{OF}&id={}", deferred[69])), &[&error, "&#60;hello&#62;", "deferred"]);

    let mut pages = rig.group().pending_in(PendingState::Held);
    assert_eq!(block_on(pages.next_page()).unwrap().unwrap()[0].id.to_string(), held);
    let pending = |options: &str| crate::streamctl::at(&rig.server.url(), &format!("pending orders workers {options}"));
    assert_eq!(pending("--state Deferred").matches(", deferred").count(), 70);
    assert_has(pending(&format!("--id {}", deferred[69])), &[&error, "<hello>"]);
    assert_eq!(pending(&format!("--id {} --raw note", deferred[69])), "<hello>");
}

#[test]
fn a_group_with_thousands_waiting_or_with_a_lag_and_no_progress_is_not_healthy() {
    let rig = Rig::start();
    let _worker = rig.worker("a", |options| options.retry(Fixed::new(3600 * SECOND)).concurrency(1));
    rig.add_many(0..1000, "fail 1");
    let admin = rig.admin();
    let kinds = || {
        Vec::from_iter(
            block_on(admin.doctor())
                .unwrap()
                .iter()
                .filter(|it| it.group.is_some() && it.kind != "failing")
                .map(|it| it.kind),
        )
    };
    until("many wait", || kinds() == ["many_waiting"]);
    rig.add_many(1000..9000, &format!("gate {}", rig.gate("go")));
    until("it stands still", || kinds() == ["no_progress", "many_waiting"]);
    block_on(rig.group().pause()).unwrap();
    assert_eq!(kinds(), ["many_waiting"]);
}

#[test]
fn entries_that_maxlen_trims_away_do_not_count_as_read() {
    let rig = Rig::start();
    rig.run("XGROUP CREATE orders workers 0 MKSTREAM");
    let add = |count| (0..count).for_each(|_| rig.run("XADD orders MAXLEN 10 * n 1"));
    add(20);
    let (_site, url) = serve(rig.admin(), same);
    // A change makes the dashboard poll at once.
    let rate_after_a_poll = || {
        let page =
            ask("POST", &format!("{url}/resume?{OF}&back=group%3Fstream%3Dorders%26group%3Dworkers"), &[], "").text;
        page.split("Entries read a second</small><strong>").nth(1).unwrap().split('<').next().unwrap().to_owned()
    };
    rate_after_a_poll();
    add(50);
    assert_eq!(rate_after_a_poll(), "0.0");
    rig.run("XREADGROUP GROUP workers a STREAMS orders >");
    rate_after_a_poll();
    add(5);
    rig.run("XREADGROUP GROUP workers a STREAMS orders >");
    // Redis 6.2 does not count what a stream has had, so there the rate is unknown, and not zero.
    let is_known = block_on(rig.admin().status("orders")).unwrap().added.is_some();
    let rate = rate_after_a_poll();
    assert!(if is_known { rate.parse::<f64>().unwrap() > 0.0 } else { rate == "unknown" }, "{rate}");
}

#[test]
fn a_streams_page_shows_its_newest_entries_and_steers_its_scheduled_messages_and_cron() {
    #[stream_handler(stream = "orders", group = "workers", cron = "0 3 1 1 *")]
    async fn yearly(_: Entry) {}
    let rig = Rig::start();
    Rig::drain_with(rig.bare().register(yearly));
    let newest = rig.add_many(0..30, "note <b>").remove(29);
    for n in 0..25 {
        let message = Message::new().field("cart", format!("cart number {n}"));
        block_on(rig.publisher().schedule("orders", &format!("a&b {n:02}"), (3600 + n) * SECOND, message)).unwrap();
    }
    let (_site, url) = serve(rig.admin(), same);
    let (page, post) =
        (get(&format!("{url}/stream?stream=orders")), |path| ask("POST", &format!("{url}/{path}"), &[], ""));
    assert!(page.matches("href=\"entry?").count() == 20 && !page.contains("<b>"));
    assert_has(get(&format!("{url}/{}", link(&page, "entry?").unwrap())), &[&newest, "&#60;b&#62;"]);

    let second_page = link(&page, "rel=\"next\"").unwrap();
    let first_message =
        || get(&format!("{url}/{}", link(&get(&format!("{url}/{second_page}")), "scheduled?").unwrap()));
    assert_has(first_message(), &["cart number 20"]);
    let cancelled = post(action(&first_message(), "cancel"));
    assert!(cancelled.text.contains("Cancelled.") && cancelled.url.contains("at=20"));
    assert_has(post(action(&first_message(), "send")).text, &["Sent.", "cart=cart number 21"]);
    assert_has(post(action(&page, "fire")).text, &["The tick is the entry", "missed=0", "23, the next first"]);
}

#[test]
fn nested_under_a_path_it_answers_with_and_without_the_trailing_slash() {
    let rig = Rig::start();
    let admin = rig.admin();
    let site = Site::serve(|| {
        axum::Router::new()
            .nest_service("/ops/streams", Dashboard::new(admin).behind_own_authentication().router::<()>())
    });
    for path in ["/ops/streams", "/ops/streams/"] {
        let answer = ask("GET", &format!("{}{path}", site.url), &[], "");
        assert_eq!((answer.status, answer.url), (200, format!("{}/ops/streams/overview", site.url)));
    }
}
