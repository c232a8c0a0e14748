//! Dead letters.

use crate::prelude::*;

#[test]
fn with_a_keyboard_on_a_phone_a_dead_letter_is_found_and_replayed_and_its_handler_succeeds() {
    let browser = Browser::phone();
    find_and_replay(&browser);
    assert_eq!(browser.send("/se/log", json!({ "type": "browser" })), json!([]));
}

#[test]
fn the_same_works_in_firefox() {
    find_and_replay(&Browser::firefox());
}

fn find_and_replay(browser: &Browser) {
    let (mut rig, group) = (Rig::start(), "night\nshift <b>");
    let admin = rig.admin();
    let site =
        Site::serve(|| axum::Router::new().nest("/ops", Dashboard::new(admin).behind_own_authentication().router()));
    browser.send("/url", json!({ "url": format!("{}/ops", site.url) }));
    browser.shows("There is no stream yet");

    let worker = rig.worker("a", |options| options.group(group).max_retries(0));
    let id = rig.add(&format!("n 1 fail 1 how permanent mend {}", rig.gate("fixed")));
    rig.add("n 2 fail 1");
    until("both are dead", || rig.journal.lines("DeadLettered").len() == 2);
    browser.shows("dead letters");
    browser.enter("td a[href^='group']", "Consumers");
    browser.enter("dd a[href^='dead']", "declined");
    browser.tab_to("textarea[name=error]");
    browser.press("expired\u{e007}");
    browser.shows("Clear");
    browser.enter("a[href^='letter']", "Error and causes");
    browser.shows(&id);
    rig.open("fixed");
    browser.enter("button[value=replay]", "Replay 1 dead letter?");
    browser.enter("main button", "Replayed 1 dead letter");
    until("the handler succeeds", || rig.journal.successes() == [1]);

    browser.enter("main a[href^='dead']", "declined");
    browser.tab_to("[name=letter]");
    browser.press(" ");
    browser.enter("button[value=purge]", "Purge 1 dead letter?");
    browser.enter("main button", "Purged 1 dead letter");
    browser.shows("There is no dead letter");
    browser.enter("a[href=overview]", "Live consumers");
    browser.tab_to("td a[href^='group']");
    worker.stop();
    rig.server.stop();
    browser.shows("Redis is out of reach");
    assert_eq!(browser.value("document.activeElement.matches('main a')"), true, "a refresh has moved the focus");
}

#[test]
fn after_a_purge_and_back_no_tick_has_moved_to_another_letter() {
    let rig = Rig::start();
    rig.add_many(0..6, "fail 1 how permanent");
    rig.drain(|options| options.concurrency(1));
    let (browser, admin) = (Browser::phone(), rig.admin());
    let site = Site::serve(|| Dashboard::new(admin).behind_own_authentication().router());
    browser.send("/url", json!({ "url": format!("{}/dead?stream=orders&group=workers", site.url) }));
    let ticked = || browser.value("Array.from(document.querySelectorAll('input:checked'), (it) => it.value)");
    for _ in 0..3 {
        browser.tab_to("[name=letter]");
        browser.press(" ");
    }
    let chosen = ticked();
    browser.enter("a[href^='letter']", "Error and causes");
    browser.enter("button[value=purge]", "Purge 1 dead letter?");
    browser.enter("main button", "Purged 1 dead letter");
    for page in ["chosen|Purge 1", "no such dead letter|Error and causes", "Newest first"] {
        browser.send("/back", json!({}));
        until(page, || browser.value(&format!("/{page}/.test(document.body.innerText)")) == true);
    }
    browser.shows("Newest first");
    let ticks = ticked();
    assert!(ticks.as_array().unwrap().iter().all(|tick| chosen.as_array().unwrap().contains(tick)), "{chosen} {ticks}");
}

#[test]
fn the_page_the_filter_and_the_scroll_position_outlast_a_look_and_an_action_and_reloading_repeats_nothing() {
    let rig = Rig::start();
    rig.add_letters(400);
    let (browser, site) = (Browser::desktop(), serve(&rig.server.url()));
    browser.open(&format!("{}/dead?{OF}&error=error+1", site.url), "200 match");
    for first in ["299-0", "199-0"] {
        browser.click("a[rel=next]", 1);
        browser.shows(first);
    }
    browser.click("a[rel=prev]", 1);
    browser.shows("299-0");
    let look = || {
        browser.click(".letters tr:nth-child(40) a", 0);
        let position = browser.value("scrollY");
        browser.click(".letters tr:nth-child(40) a", 1);
        browser.shows("Error and causes");
        position
    };
    let position = look();
    browser.click("nav a[href$='#back']", 1);
    until("it is back in its place", || browser.text().contains("299-0") && browser.value("scrollY") == position);
    assert!(look() == position && position != 0);
    browser.click("button[value=purge]", 1);
    browser.shows("Purge 1 dead letter?");
    browser.click("main button", 1);
    browser.shows("Purged 1 dead letter");
    assert!(
        browser.text().contains("199 match")
            && browser.text().contains("299-0")
            && browser.value("scrollY") == position
    );
    browser.send("/refresh", json!({}));
    assert!(browser.text().contains("199 match") && !browser.text().contains("Purged"));
}

#[test]
fn a_filter_keeps_its_line_breaks_and_a_large_value_is_copied_as_it_is() {
    let (rig, value) = (Rig::start(), format!("\u{feff}a\\b\n\t\"é\"{}", "x".repeat(100_000)));
    rig.add_letters(3);
    rig.add_letter(9, "first line\nsecond line", &[(b"note", value.as_bytes())]);
    let (browser, site) = (Browser::desktop(), serve(&rig.server.url()));
    browser.open(&format!("{}/dead?{OF}&error=line%0Asecond", site.url), "1 match");
    browser.click("form[role=search] button", 1);
    until("it is searched again", || {
        browser.value("location.search").as_str().is_some_and(|it| it.starts_with("?of="))
    });
    browser.shows("1 match");
    assert_eq!(browser.value("document.querySelector('[name=error]').value"), "line\nsecond");
    browser.enter("a[href^='letter']", "the start of 100,012 bytes");
    browser.send("/permissions", json!({ "descriptor": { "name": "clipboard-read" }, "state": "granted" }));
    browser.click("button[data-copy]", 1);
    browser.shows("Copied");
    assert!(browser.value("navigator.clipboard.readText()") == value);
}

#[test]
fn a_large_replay_runs_once_after_a_double_click_goes_on_when_its_page_is_left_and_can_be_stopped() {
    let rig = Rig::start();
    rig.add_letters(30_000);
    let proxy = Proxy::to(rig.server.port());
    let (browser, site) = (Browser::desktop(), serve(&proxy.url()));
    proxy.set_speed(ms(100), None);
    browser.open(&format!("{}/confirm?{OF}&action=replay-all", site.url), "match so far");
    browser.shows("Replay 30,000 dead letters?");
    proxy.set_speed(ms(250), None);
    browser.click("main button", 2);
    browser.shows("are done");
    browser.open(&format!("{}/overview", site.url), "Replaying 30,000 dead letters");
    let replayed = || rig.count("ZCARD {orders}:workers:unlisted");
    let before = replayed();
    until("it goes on", || replayed() > before + 1000);
    browser.click("footer a", 1);
    browser.shows("are done");
    browser.click("main button", 1);
    browser.shows("since it was stopped");
    let (text, left) = (browser.text().replace(',', ""), rig.count("XLEN {orders}:workers:dead"));
    assert!(
        text.contains(&format!("Replayed {} dead", replayed())) && text.contains(&format!("other {left} were not")),
        "{text}"
    );
    assert!(left > 0 && left + replayed() == 30_000);
}

#[test]
fn the_button_that_purges_does_not_take_the_place_of_the_link_that_looks_again() {
    let rig = Rig::start();
    rig.add_letters(30_000);
    let proxy = Proxy::to(rig.server.port());
    for browser in [Browser::desktop(), Browser::phone()] {
        proxy.set_speed(ms(100), None);
        let site = serve(&proxy.url());
        browser.open(&format!("{}/confirm?{OF}&action=purge-all&key=&id=7-0", site.url), "match so far");
        let link_ends = browser.value("document.querySelector('a[rel=refresh]').getBoundingClientRect().bottom");
        browser.shows("Purge 1 dead letter?");
        let button_begins = browser.value("document.querySelector('main button').getBoundingClientRect().top");
        assert!(button_begins.as_f64().unwrap() > link_ends.as_f64().unwrap() + 40.0, "{button_begins} {link_ends}");
    }
}

#[test]
fn the_search_form_shows_only_the_search_that_all_that_match_means() {
    let rig = Rig::start();
    rig.add_letters(30);
    let (browser, site) = (Browser::desktop(), serve(&rig.server.url()));
    let can_purge_all = || browser.value("document.querySelector('[value=purge-all]').disabled") == false;
    browser.open(&format!("{}/dead?{OF}", site.url), "Newest first");
    browser.click("[name=text]", 1);
    browser.press("customer-7@");
    assert!(!can_purge_all());
    browser.click("form[role=search] button", 1);
    browser.shows("1 match");
    browser.send("/back", json!({}));
    browser.shows("customer-30@");
    assert!(browser.value("document.querySelector('[name=text]').value") == "" && can_purge_all());
}
