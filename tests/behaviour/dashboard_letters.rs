//! The dashboard's search, jobs, downloads and export.

use stream_runtime_suite::web::{ask, get};

use crate::dashboard::{OF, action, link, serve, with_letters};
use crate::prelude::*;

/// Looks again for as long as the page shows progress.
#[track_caller]
pub fn finished(url: &str) -> String {
    let mut page = String::new();
    within(180 * SECOND, url, || {
        page = get(url);
        !page.contains("<progress")
    });
    page
}

#[test]
fn one_letter_among_100_000_is_found_by_id_key_or_text_and_errors_are_counted_exactly() {
    let rig = with_letters(100_000);
    rig.add_letter(200_000, "odd", &[(b"payload", br#"{"name":"Bj\u00f8rn"}"#), (b"_header.tenant", b"Acme")]);
    let (_site, url) = serve(rig.admin(), same);
    let search = |filter: &str| finished(&format!("{url}/dead?{OF}&{filter}"));
    assert_has(search("id=+7-0+"), &["1 match", "<code>7-0</code>"]);
    assert_has(search("text=CUSTOMER-31%40&field=customer"), &["1 match", "<code>31-0</code>"]);
    assert_has(search("count=all"), &["100,001", ">50,000<", "<code>200000-0</code>"]);

    rig.run("XTRIM {orders}:workers:dead MAXLEN 100");
    for (filter, found) in
        [("text=bj%C3%B8rn", 1), ("text=acme&field=tenant", 1), ("text=customer&field=n", 0), ("field=n", 99)]
    {
        assert_has(search(filter), &[&format!("<small>{found} match")]);
    }
    assert_has(search("id=seven"), &["That is no id"]);
}

#[test]
fn every_page_of_a_list_has_a_url_and_leads_back_to_the_one_before() {
    let rig = with_letters(260);
    let (_site, url) = serve(rig.admin(), same);
    for start in [format!("dead?{OF}"), format!("dead?{OF}&error=error")] {
        let rows =
            |page: &str| Vec::from_iter(page.split("name=\"letter\" value=\"").skip(1).map(|it| it[..12].to_owned()));
        let follow = |first: String, relation: &'static str| {
            let next = |page: &String| Some(get(&format!("{url}/{}", link(page, relation)?)));
            Vec::from_iter(std::iter::successors(Some(first), next))
        };
        let forward = follow(get(&format!("{url}/{start}")), "rel=\"next\"");
        let back = follow(forward[5].clone(), "rel=\"prev\"");
        assert!(forward.len() == 6 && forward.iter().map(|it| rows(it)).eq(back.iter().rev().map(|it| rows(it))));
    }
}

#[test]
fn a_long_replay_outlasts_a_proxy_that_times_out_and_a_repeated_request_joins_it() {
    let rig = with_letters(10_000);
    let to_redis = Proxy::to(rig.server.port());
    let (site, url) = serve(block_on(Admin::connect(to_redis.url())).unwrap(), same);
    let yes = action(&finished(&format!("{url}/confirm?{OF}&action=replay-all")), "apply");
    to_redis.set_speed(ms(150), None);
    let front = Proxy::to(site.url.rsplit(':').next().unwrap().parse().unwrap());
    let mut request = std::net::TcpStream::connect(("127.0.0.1", front.port)).unwrap();
    std::io::Write::write_all(
        &mut request,
        format!("POST /ops/streams/{yes} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes(),
    )
    .unwrap();
    until("it has begun", || rig.count("ZCARD {orders}:workers:unlisted") > 0);
    front.cut();

    let again = ask("POST", &format!("{url}/{yes}"), &[], "");
    assert_has(&again.text, &["Replaying 10,000 dead letters", "Stop"]);
    assert_eq!(ask("POST", &format!("{url}/apply?{OF}&action=purge-all"), &[], "").status, 409);
    to_redis.set_speed(Duration::ZERO, None);
    assert_has(finished(&again.url), &["Replayed 10,000 dead letters", "has no live one"]);
    assert_eq!(rig.count("ZCARD {orders}:workers:unlisted"), 10_000);
}

#[test]
fn a_purge_that_fails_halfway_says_what_was_and_was_not_done() {
    let rig = with_letters(10_000);
    let to_redis = Proxy::to(rig.server.port());
    let (_site, url) = serve(block_on(Admin::connect(to_redis.url())).unwrap(), same);
    let yes = action(&finished(&format!("{url}/confirm?{OF}&action=purge-all")), "apply");
    to_redis.set_speed(ms(150), None);
    let job = ask("POST", &format!("{url}/{yes}"), &[], "").url;
    until("some are gone", || rig.count("XLEN {orders}:workers:dead") < 9000);
    rig.run("ACL SETUSER default -xdel");
    let (page, left) = (finished(&job), rig.count("XLEN {orders}:workers:dead"));
    assert_has(
        page.replace(',', ""),
        &[&format!("Purged {} dead letters", 10_000 - left), &format!("The other {left} were not"), "grant this user"],
    );
}

#[test]
fn an_action_leads_back_only_to_a_page_of_the_dashboard() {
    let rig = with_letters(0);
    let (_site, url) = serve(rig.admin(), same);
    for back in ["//elsewhere.invalid/dead%3F", "dead%3F%0D%0Aa", "javascript:a%3F", "../dead%3F"] {
        let answer = ask("POST", &format!("{url}/pause?{OF}&back={back}"), &[], "");
        assert!(answer.url.contains("/pause?") && link(&answer.text, "autofocus") == Some(format!("group?{OF}#back")));
    }
}

#[test]
fn a_value_is_downloaded_byte_for_byte_and_an_export_is_published_again_mended() {
    let (rig, large) = (with_letters(3), Vec::from_iter((0..200_000).map(|n| n as u8)));
    let fields: [(&[u8], &[u8]); 4] =
        [(b"n", b"many"), (b"\xff", &large), (b"_header.tenant", b"acme"), (b"_event_id", b"e-9")];
    rig.add_letter(9, "not a number", &fields);
    let (_site, url) = serve(rig.admin(), Dashboard::read_only);
    let letter = link(&get(&format!("{url}/dead?{OF}")), "letter?").unwrap();
    let download =
        ask("GET", &format!("{url}/{}", link(&get(&format!("{url}/{letter}")), "value=1").unwrap()), &[], "");
    assert!(download.bytes == large && download.headers["content-type"] == "application/octet-stream");

    assert_eq!(get(&format!("{url}/export?{OF}&action=export-all&error=error")).lines().count(), 3);
    let mended = get(&format!("{url}/{}", letter.replacen("letter", "export", 1))).replace("many", "9");
    let said =
        crate::streamctl::said(&mut crate::streamctl::command(&rig.server.url(), "publish orders --file -"), &mended);
    assert_has(said, &["Published as"]);
    let stored: Vec<(String, Vec<Vec<u8>>)> = rig.ask("XRANGE orders - +");
    assert!(stored[0].1 == [&b"n"[..], b"9", b"\xff", &large, b"_event_id", b"e-9", b"_header.tenant", b"acme"]);
}
