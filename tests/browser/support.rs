//! Answering a support request, and pages that have to stay true.

use stream_runtime::Publisher;
use stream_runtime_suite::task::Task;
use stream_runtime_suite::topology::Cluster;
use stream_runtime_suite::worker::{Running, Setup};

use crate::groups::with_waiting_entries;
use crate::prelude::*;

#[test]
fn on_a_cluster_an_entry_is_found_corrected_and_erased() {
    let (cluster, rig) = (Cluster::start(3, ""), Rig::start());
    let setup = Setup { partitions: Some(4), max_retries: 0, ..Setup::new(cluster.url(), "a") };
    let _worker = Running::start(setup.builder(&rig.journal)).ready();
    let orders = block_on(Publisher::connect(cluster.url())).unwrap().partitioned("orders", 4);
    for n in 0..20 {
        let task = Task { key: format!("ORD-{n}"), fail: (n == 17).then_some(9), ..Task::numbered(n) };
        block_on(orders.publish(&task.key, &task)).unwrap();
    }
    rig.until_line("DeadLettered");
    let (browser, site) = (Browser::desktop(), serve(&cluster.url()));
    browser.open(&site.url, "4 partitions");
    browser.enter("h2 a", "Find entries");
    browser.tab_to("[name=text]");
    browser.press("key=ORD-17 \u{e007}");
    browser.shows("exhausted: declined");
    browser.enter("dd a", "Correct it");
    browser.tab_to("[name=unset]");
    browser.press("fail\u{e007}");
    browser.shows("corrected payload");
    browser.enter("main button", "Replayed 1 dead letter");
    until("it has run", || rig.journal.successes().contains(&17));
    browser.enter("a[href$='action=erase']", "for good");
    browser.enter("form[method=post] button", "Erased: 1 from the stream");
    browser.shows("0 match");
}

#[test]
fn a_long_search_shows_its_progress_and_can_be_stopped() {
    let rig = Rig::start();
    rig.add_many(0..100_000, "");
    let proxy = Proxy::to(rig.server.port());
    let (browser, site) = (Browser::phone(), serve(&proxy.url()));
    proxy.set_speed(ms(50), None);
    browser
        .open(&format!("{}/find?stream=orders&field=n&text=99999", site.url), "of 100,000 are searched, and 1 match");
    browser.enter("a[href$='action=stop']", "the search was stopped");
    browser.shows("n=99999");
}

#[test]
fn a_result_follows_what_becomes_of_its_retry_or_its_pause_and_the_focus_stays_near() {
    let rig = Rig::start();
    let (worker, _) = with_waiting_entries(&rig, 3);
    let failing = rig.add("n 9 fail 9");
    let (browser, site) = (Browser::desktop(), serve(&rig.server.url()));
    browser.open(&format!("{}/pending?{OF}", site.url), &failing);
    browser.enter("tr:nth-child(2) td button", "The retry has succeeded");
    assert_eq!(browser.value("document.activeElement.matches('td *')"), true);
    browser.enter(&format!("[aria-label='Retry now: {failing}']"), "The retry has failed");

    browser.open(&format!("{}/group?{OF}", site.url), "Consumers");
    browser.enter("[data-key=pause] button", "nothing more starts");
    block_on(rig.group().resume()).unwrap();
    browser.shows("No longer paused");
    block_on(rig.group().pause()).unwrap();
    worker.stop();
    browser.shows("it is paused");
    browser.enter("[data-key=resume] button", "Nothing runs until a worker starts");
}

#[test]
fn a_running_entry_offers_no_retry_and_a_workflow_shows_its_steps_and_can_be_cancelled() {
    let rig = Rig::start();
    let _worker = rig.flow(|it| async move {
        it.step("charge", 1).await?;
        if it.task.n == 1 { std::future::pending().await } else { it.steps.sleep("night", 3600 * SECOND).await }
    });
    let ids = rig.add_many(0..2, "");
    rig.until_sleeping(1);
    let (browser, site) = (Browser::phone(), serve(&rig.server.url()));
    browser.open(&format!("{}/pending?{OF}", site.url), &ids[1]);
    assert!(!browser.text().contains("Retry now"));
    browser.enter("a[href^='pending-entry']", "sleeps for up to");
    browser.enter("[data-key=cancel] button", "is a dead letter now");
}

#[test]
fn a_page_recovers_from_an_outage_and_says_what_is_so_after_an_empty_restart() {
    let mut rig = Rig::start();
    rig.run("XGROUP CREATE orders workers 0 MKSTREAM");
    let (browser, site) = (Browser::desktop(), serve(&rig.server.url()));
    browser.open(&format!("{}/group?{OF}", site.url), "Consumers");
    rig.server.stop();
    browser.shows("Redis is out of reach");
    rig.restart();
    browser.shows("there is no stream");
    assert!(!browser.text().contains("out of reach"));

    rig.server.stop();
    browser.open(&format!("{}/stream?stream=orders", site.url), "Redis is out of reach");
    rig.restart();
    rig.add("n 1");
    browser.shows("Newest entries");
}

#[test]
fn ticks_outlast_other_pages_and_cancel_and_the_question_shows_their_payloads() {
    let rig = Rig::start();
    rig.add_letters(120);
    let (browser, site) = (Browser::desktop(), serve(&rig.server.url()));
    browser.open(&format!("{}/dead?{OF}", site.url), "0 selected");
    browser.click("[name=letter]", 1);
    browser.click("a[rel=next]", 1);
    browser.shows("1 of them not on this page");
    browser.tab_to("[name=letter]");
    browser.press(" \u{e007}");
    browser.shows("Replay 2 dead letters?");
    assert!(browser.text().contains("customer-120@") && browser.text().contains("customer-70@"));
    browser.enter("a[href$='#back']", "2 selected");
    browser.click("[value=purge]", 1);
    browser.shows("Purge 2 dead letters?");
    browser.enter("main button", "Purged 2 dead letters");
    browser.shows("0 selected");
    assert!(browser.text().contains("Dead letters 118"));
}

#[test]
fn a_slow_search_finds_a_letter_that_has_just_died_and_a_replays_banner_ends_in_its_result() {
    let rig = Rig::start();
    rig.add_letters(8000);
    let proxy = Proxy::to(rig.server.port());
    let (browser, site) = (Browser::desktop(), serve(&proxy.url()));
    proxy.set_speed(ms(60), None);
    let search = format!("{}/dead?{OF}&text=needle", site.url);
    browser.open(&search, "0 match, of 8,000");
    rig.add_letter(9000, "late", &[(b"note", b"needle")]);
    browser.send("/url", json!({ "url": search }));
    assert!(!browser.text().contains("0 match, of"));
    browser.shows("1 match, of 8,001");

    proxy.set_speed(ms(150), None);
    browser.open(&format!("{}/confirm?{OF}&action=replay-all", site.url), "Replay 8,001 dead letters?");
    browser.enter("main button", "are done");
    browser.open(&format!("{}/find?stream=orders", site.url), "so far");
    browser.shows("Replayed 8,001 dead letters");
}

#[test]
fn every_page_says_that_it_is_read_only_a_part_of_a_key_finds_its_message_and_a_problem_leads_back() {
    let rig = Rig::start();
    rig.add_letters(1);
    rig.add_letter(2, "long", &[(b"note", "line\n".repeat(2000).as_bytes())]);
    block_on(rig.publisher().schedule("orders", "cart-17:remind", 3600 * SECOND, Message::new().field("a", "b")))
        .unwrap();
    let admin = rig.admin();
    let (browser, site) =
        (Browser::desktop(), Site::serve(|| Dashboard::new(admin).behind_own_authentication().read_only().router()));
    browser.open(&format!("{}/stream?stream=orders", site.url), "read-only");
    browser.tab_to("[name=key]");
    browser.press("cart-17 \u{e007}");
    browser.shows("Keys that hold");
    browser.enter("main a", "Scheduled message");

    browser.open(&format!("{}/dead?{OF}", site.url), "Newest first");
    browser.click("[value=export]", 1);
    browser.shows("No dead letter is chosen");
    assert!(browser.text().contains("read-only"));
    browser.enter("main a", "Newest first");
    browser.enter("a[href^='letter']", "Error and causes");
    assert_eq!(
        browser.value("document.querySelector('[data-copy]').getBoundingClientRect().bottom < innerHeight"),
        true
    );
}
