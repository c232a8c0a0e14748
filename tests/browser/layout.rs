//! Every page at two widths, with much data. `SCREENSHOTS=<folder>` also saves a picture of each, in Base64.

use stream_runtime::{Tick, stream_handler};
use stream_runtime_suite::task::{work_and_pass_on, work_in_turns};
use stream_runtime_suite::worker::{Running, Setup};

use crate::prelude::*;

#[stream_handler(stream = "reminders", group = "mail", cron = "0 3 * * *", zone = "Europe/Oslo")]
async fn nightly(_: Tick) {}

/// Lists what is cut off or lies off the screen, and the controls that have no name for a screen reader.
const FAULTS: &str =
    "Array.from(document.querySelectorAll('main :is(td, dd, a, button, input, select, textarea), footer p'))
    .filter((it) => it.checkVisibility() && !it.closest('thead'))
    .filter((it) => it.getBoundingClientRect().right > document.documentElement.clientWidth
        || (it.matches('td, dd') && it.scrollWidth > it.clientWidth + 1)
        || (it.matches('a, button, input, select, textarea') && !(it.ariaLabel || it.innerText || it.labels?.length)))
    .map((it) => it.outerHTML)";

#[test]
fn with_300_streams_and_100_000_letters_nothing_is_cut_off_and_every_control_has_a_name() {
    let rig = Rig::start();
    rig.add_letters(100_000);
    let error = "cannot charge the card: the bank said no\nCaused by: request https://bank.example/v1/charges/ch_3MqLiJ2eZvKYlo2C0aBcDeFg timed out";
    rig.add_letter(
        999_999,
        error,
        &[(b"payload", br#"{"order_id":7,"lines":[{"sku":"tea","qty":2}]}"#), (b"signature", b"\xca\xfe\0\x07")],
    );
    (0..300).for_each(|n| {
        rig.run(&format!("XGROUP CREATE tenant-{n}:events projector-with-a-rather-long-name $ MKSTREAM"))
    });
    rig.run("SET next wrong-type");
    let failing = rig.add_many(0..3, "fail 1").remove(0);
    let flood = rig.add_many(3..3000, "key megacorp sleep 100").remove(0);
    let patient = |options: stream_runtime::Options| options.retry(Fixed::new(3600 * SECOND)).rate(5, SECOND);
    let builder = Setup { fair: true, ..rig.setup("billing-7d9f8b6c5-x2x4p") }
        .builder(&rig.journal)
        .configure(work_in_turns, patient);
    let _worker = Running::start(builder.register(nightly).register_with(work_and_pass_on, |it| it.stream("carts")));
    rig.run("XADD carts * n 1");
    for cart in 0..30 {
        block_on(rig.publisher().schedule(
            "reminders",
            &format!("cart-{cart}"),
            3600 * SECOND,
            Message::new().field("cart", "7"),
        ))
        .unwrap();
    }
    until("entries are set aside", || rig.status().set_aside > 2000);
    let site = serve(&rig.server.url());
    let pages = [
        ("overview".to_owned(), "Next page"),
        (format!("dead?{OF}"), "Count all"),
        (format!("dead?{OF}&text=CUSTOMER-7%40"), "Select the page"),
        (
            format!(
                "letter?{OF}&letter=0_{}",
                rig.ask::<Vec<(String, redis::Value)>>("XREVRANGE {orders}:workers:dead + - COUNT 1")[0].0
            ),
            "Caused by",
        ),
        (format!("confirm?{OF}&action=purge-all&error=error+1"), "Purge 50,000 dead letters?"),
        (format!("pending?{OF}"), "in its turn"),
        (format!("pending-entry?{OF}&id={failing}"), "declined"),
        ("stream?stream=reminders".to_owned(), "Add a tick now"),
        ("scheduled?stream=reminders&key=cart-1".to_owned(), "Send it now"),
        ("stream?stream=orders".to_owned(), "Newest entries"),
        ("find?stream=orders&field=n&text=1".to_owned(), "Erase all"),
        (format!("entry?stream=orders&id={flood}"), "Download"),
        ("group?stream=carts&group=workers".to_owned(), "Staged outputs"),
        (format!("group?{OF}"), "The busiest keys"),
    ];
    for (width, browser) in [("phone", Browser::phone as fn() -> _), ("desktop", Browser::desktop)] {
        let browser = browser();
        for (at, (page, text)) in pages.iter().enumerate() {
            browser.open(&format!("{}/{page}", site.url), text);
            assert_eq!(browser.value(FAULTS), json!([]), "{page}");
            if let Ok(folder) = std::env::var("SCREENSHOTS") {
                for (part, top) in [("a", 0), ("b", 700)] {
                    browser.value(&format!("scrollTo(0, {top})"));
                    std::fs::write(format!("{folder}/{width}-{at:02}{part}.base64"), browser.screenshot()).unwrap();
                }
            }
        }
    }
}
