//! The live pages.

use stream_runtime_suite::worker::Running;

use crate::prelude::*;

/// The entries wait for an hour after their first failure.
pub fn with_waiting_entries(rig: &Rig, count: u64) -> (Running, Vec<String>) {
    let worker = rig.worker("a", |options| options.retry(Fixed::new(3600 * SECOND)));
    let ids = rig.add_many(0..count, "fail 1");
    until("they wait", || rig.status().waiting == count);
    (worker, ids)
}

#[test]
fn a_group_is_paused_and_resumed_by_keyboard_and_a_retry_says_when_it_will_not_run() {
    let rig = Rig::start();
    let (worker, _) = with_waiting_entries(&rig, 2);
    let (browser, site) = (Browser::phone(), serve(&rig.server.url()));
    browser.open(&format!("{}/group?{OF}", site.url), "Retry now");
    browser.enter("[data-key=pause] button", "nothing more starts");
    until("the worker knows", || worker.status().gate == stream_runtime::GateState::Paused);
    browser.enter("td button", "since it is paused");
    assert!(rig.journal.successes().is_empty() && !browser.text().contains("Retrying"));
    browser.enter("[data-key=resume] button", "Resumed");
    until("the entry runs", || rig.journal.successes() == [0]);
    worker.stop();
    browser.enter("tr:last-child td button", "has no live one");
}

#[test]
fn a_refresh_shows_what_is_so_under_the_pointer_keeps_the_focus_and_lets_no_click_hit_another_row() {
    let rig = Rig::start();
    let (_worker, ids) = with_waiting_entries(&rig, 5);
    let (browser, site) = (Browser::desktop(), serve(&rig.server.url()));
    browser.open(&format!("{}/pending?{OF}", site.url), &ids[4]);
    let button = |at: usize| format!("button[aria-label='Retry now: {}']", ids[at]);
    let labelled = |element: &str| browser.value(&format!("{element}?.getAttribute('aria-label')"));
    browser.tab_to(&button(3));
    browser.click(&button(2), 0);
    block_on(rig.group().retry(ids[0].parse().unwrap(), false)).unwrap();
    // It clicks at the moment at which the rows change.
    browser.value("new MutationObserver(() => document.querySelector('button:hover')?.dispatchEvent(new MouseEvent('click', {detail: 1, bubbles: true, cancelable: true}))).observe(document.querySelector('tbody'), {childList: true})");
    until("the first row is gone", || !browser.text().contains(&ids[0]));
    assert!(!browser.text().contains("Retrying") && rig.journal.successes() == [0]);
    assert_eq!(labelled("document.activeElement"), format!("Retry now: {}", ids[3]));
}

#[test]
fn selected_text_hides_neither_new_figures_nor_a_hung_redis_nor_a_hung_dashboard() {
    let rig = Rig::start();
    let (_worker, _) = with_waiting_entries(&rig, 30);
    let to_redis = Proxy::to(rig.server.port());
    let site = serve(&to_redis.url());
    let (browser, to_site) = (Browser::phone(), Proxy::to(site.url.split([':', '/']).nth(4).unwrap().parse().unwrap()));
    browser.open(&format!("http://127.0.0.1:{}/ops/streams/group?{OF}", to_site.port), "Figures from");
    browser.value("getSelection().selectAllChildren(document.querySelector('td.id')), scrollTo(0, 900)");
    let selected = browser.value("getSelection().toString()");
    rig.add_many(30..47, "fail 1");
    until("the count follows", || browser.value("document.querySelector('[data-key=waiting] dd').innerText") == "47");

    assert_eq!(browser.value("getSelection().toString()"), selected);
    let is_in_view = "Array.from(document.querySelectorAll('[role=alert]'), (it) => it.getBoundingClientRect()) \
                      .some((box) => box.height > 0 && box.top >= 0 && box.bottom <= innerHeight)";
    to_redis.set_speed(3600 * SECOND, None);
    browser.shows("Redis is ");
    assert_eq!(browser.value(is_in_view), true);
    to_site.set_speed(3600 * SECOND, None);
    browser.shows("The dashboard does not answer");
    assert!(browser.value("parseInt(document.getElementById('age').innerText)").as_u64() >= Some(5));
}

#[test]
fn the_overview_is_searched_and_its_findings_lead_to_their_pages() {
    let rig = Rig::start();
    let (_worker, _) = with_waiting_entries(&rig, 1000);
    (0..60).for_each(|n| _ = rig.ask::<String>(&format!("XADD other-{n} * n 1")));
    let (browser, site) = (Browser::desktop(), serve(&rig.server.url()));
    browser.open(&format!("{}/overview", site.url), "Next page");
    browser.tab_to("input[name=q]");
    browser.press(" WORK\u{e007}");
    until("only the one stream is left", || {
        browser.text().contains("many waiting") && !browser.text().contains("other-")
    });
    browser.enter(".findings a[href^='pending']", "Retry now");
    browser.enter("a[href^='pending-entry']", "Last error and causes");
}
