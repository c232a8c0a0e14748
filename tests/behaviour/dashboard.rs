use std::io::{BufRead, BufReader};

use stream_runtime_suite::web::{Site, ask, get};

use crate::dashboard_letters::finished;
use crate::prelude::*;
use crate::streamctl;

pub const OF: &str = "stream=orders&group=workers";

pub fn serve(admin: Admin, change: impl FnOnce(Dashboard) -> Dashboard) -> (Site, String) {
    let site = Site::serve(|| {
        axum::Router::new().nest("/ops/streams", change(Dashboard::new(admin).behind_own_authentication()).router())
    });
    let url = format!("{}/ops/streams", site.url);
    (site, url)
}

pub fn with_letters(count: u64) -> Rig {
    let rig = Rig::start();
    rig.add_letters(count);
    rig
}

/// Where the first link with this text in its tag leads.
#[track_caller]
pub fn link(page: &str, text: &str) -> Option<String> {
    let tag = page.split("<a ").skip(1).find(|tag| tag.split('>').next().unwrap().contains(text))?;
    Some(tag.split('"').nth(1).unwrap().replace("&amp;", "&").replace("&#38;", "&"))
}

#[test]
fn changes_are_post_only_and_refused_from_another_origin_or_when_read_only() {
    let rig = with_letters(3);
    let ((site, url), (_locked, locked)) = (serve(rig.admin(), same), serve(rig.admin(), Dashboard::read_only));
    let purge = |method, url: &str, headers: &[_]| {
        ask(method, &format!("{url}/apply?{OF}&action=purge&letter=0_1000000-1"), headers, "")
    };
    let foreign = [("Origin", "https://elsewhere.invalid"), ("Origin", "null"), ("Sec-Fetch-Site", "same-site")];
    assert_eq!(foreign.map(|header| purge("POST", &url, &[header]).status), [403; 3]);
    assert_eq!([purge("GET", &url, &[]).status, purge("POST", &locked, &[]).status], [405, 403]);
    assert_eq!(ask("POST", &format!("{locked}/retry?{OF}&id=1-0"), &[], "").status, 403);
    assert!(rig.dead().len() == 3 && !get(&format!("{locked}/dead?{OF}")).contains("Purge"));
    assert_has(purge("POST", &url, &[("Origin", &site.url)]).text, &["Purged 1 dead letter<"]);
    assert_eq!(rig.dead().len(), 2);
}

#[test]
fn the_host_and_the_token_are_checked() {
    let rig = Rig::start();
    let (_site, url) = serve(rig.admin(), |it| it.token("s3:cret").allow_host("Ops.Example"));
    let status =
        |host, login| ask("GET", &format!("{url}/overview"), &[("Host", host), ("Authorization", login)], "").status;
    let hosts = ["localhost:1", "[::1]:1", "ops.example:443", "localhost.elsewhere.invalid"];
    assert_eq!(hosts.map(|host| status(host, "Bearer s3:cret")), [200, 200, 200, 403]);
    let logins = ["Basic YTpzMzpjcmV0", "Basic YTpzMw==", "Bearer s3", "Bearer ", ""];
    assert_eq!(logins.map(|login| status("localhost", login)), [200, 401, 401, 401, 401]);
}

#[test]
fn the_command_needs_a_token_beyond_loopback_and_shows_no_password() {
    let mut rig = Rig::start_with("--requirepass hunter2");
    let redis = rig.server.url().replace("//", "//:hunter2@");
    assert_has(streamctl::at(&redis, "dashboard --listen 0.0.0.0:0"), &["STREAMCTL_TOKEN", "[exit 2]"]);
    let mut child = streamctl::command(&redis, "dashboard --listen 127.0.0.1:0 --read-only").spawn().unwrap();
    let said = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let url = said.rsplit(' ').next().unwrap();
    let pages = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let (empty, refused) = (get(url), ask("POST", &format!("{url}retry"), &[], "").text);
        rig.server.stop();
        until("it says so", || get(url).contains("Redis is out of reach"));
        [empty, refused, get(url), get(&format!("{url}dead?{OF}"))].concat()
    }));
    _ = (child.kill(), child.wait());
    assert_has(pages.as_ref().unwrap(), &["no stream yet", "it saves nothing", "read-only", "The figures are from"]);
    assert!(!pages.unwrap().contains("hunter2"));
}

#[test]
fn names_fields_and_errors_stay_text_and_any_name_works_in_a_link() {
    let (rig, evil) = (Rig::start(), "\"'><script>x</script>/../?a=%41&b#\n+\u{202e}");
    block_on(rig.publisher().send(evil, Message::new().field("n", evil).field(evil, "{\"<script>\":1}"))).unwrap();
    let _worker = Running::start(rig.builder("a", |options| options.stream(evil).group(evil)).consumer_name(evil));
    rig.until_line("DeadLettered");
    let ((_site, url), mut path) = (serve(rig.admin(), same), "overview".to_owned());
    for next in ["group?", "dead?", "letter?", "dead?"] {
        let page = ask("GET", &format!("{url}/{path}"), &[], "");
        assert!(
            page.status == 200 && !page.text.contains("<script>") && !page.text.contains('\u{202e}'),
            "{}",
            page.text
        );
        assert_has(
            page.headers["content-security-policy"].to_str().unwrap(),
            &["default-src 'none'", "script-src 'self';"],
        );
        assert!(!page.text.contains("http"), "a page names another host");
        path = link(&page.text, next).unwrap();
    }
}

#[test]
fn letters_are_paged_filtered_and_said_to_be_a_sample_at_a_cost_that_does_not_grow() {
    let (few, many) = (with_letters(1000), with_letters(20_000));
    let ((_few, small), (_many, url)) = (serve(few.admin(), same), serve(many.admin(), same));
    assert_has(get(&format!("{url}/dead?{OF}")), &["sample of 1,000", ">500<"]);
    assert!(!get(&format!("{small}/dead?{OF}")).contains("sample"));
    let calls = |rig: &Rig| rig.info("cmdstat_xrevrange").split(',').next().unwrap().to_owned();
    assert_eq!(calls(&few), calls(&many));

    let (mut next, mut rows) = (Some(format!("dead?{OF}&error=ERROR+1&reason=policy")), 0);
    while let Some(page) = next.map(|path| get(&format!("{small}/{path}"))) {
        (next, rows) = (link(&page, "rel=\"next\""), rows + page.matches("name=\"letter\"").count());
    }
    assert_eq!(rows, 500);
    let apply = |filter: &str| outcome(&format!("{url}/apply?{OF}&action=replay-all&{filter}"));
    assert_has(
        finished(&format!("{url}/confirm?{OF}&action=replay-all&error=error+1")),
        &["Replay 10,000 dead letters?"],
    );
    ["reason=typo", "id=typo", "last=0_1-0"].iter().for_each(|filter| assert_has(apply(filter), &["Replayed 0"]));
    assert_has(apply("error=error+1"), &["Replayed 10,000"]);
}

#[test]
fn many_tabs_poll_no_more_than_one_and_retry_now_works() {
    let rig = Rig::start();
    let id = rig.add("n 1 fail 1");
    let patient = |options: Options| options.retry(Fixed::new(3600 * SECOND));
    let first = rig.worker("a", patient);
    rig.until_line("RetryScheduled");
    first.stop();
    rig.run("CONFIG RESETSTAT");
    let ((_site, url), started) = (serve(rig.admin(), same), Instant::now());
    for _ in 0..20 {
        assert_has(
            get(&format!("{url}/group?{OF}")) + &get(&url),
            &["declined", "in 59m", "Retry now", "Needs attention"],
        );
    }
    let most = started.elapsed().as_secs() / 5 + 1;
    // A look scans for streams, and then for the schedules of streams that do not exist yet. It reads one entry's record for each of two tables.
    for (command, per_look) in [("cmdstat_scan", 2), ("cmdstat_zscore", 2)] {
        let calls: u64 = rig.info(command).split(['=', ',']).nth(1).unwrap().parse().unwrap();
        assert!(calls <= most * per_look, "{command}: {calls}");
    }
    assert_has(ask("POST", &format!("{url}/retry?{OF}&id={id}"), &[], "").text, &["is due now"]);
    rig.drain(patient);
    rig.expect_once([1]);
}

/// Answers a page's question with yes.
#[track_caller]
pub fn confirm(url: &str, question: &str) -> String {
    outcome(&format!("{url}/{}", action(question, "")))
}

/// Posts a change, and returns the page that tells how it has ended.
fn outcome(url: &str) -> String {
    let answer = ask("POST", url, &[], "");
    if answer.text.contains("<progress") { finished(&answer.url) } else { answer.text }
}

/// The first change that a page offers whose URL begins like this.
#[track_caller]
pub fn action(page: &str, start: &str) -> String {
    let rest =
        page.split(&format!("action=\"{start}")).skip(1).find(|rest| rest.split('"').next().unwrap().contains('?'));
    format!("{start}{}", rest.unwrap().split('"').next().unwrap()).replace("&amp;", "&").replace("&#38;", "&")
}

fn add_letter(rig: &Rig, n: u64, error: &str) {
    rig.add_letter(n, error, &[]);
}

#[test]
fn the_question_counts_every_letter_that_matches_shows_some_and_no_other_goes() {
    let rig = with_letters(3000);
    (0..1200).for_each(|n| add_letter(&rig, 9000 + n, "another"));
    let (_site, url) = serve(rig.admin(), same);
    let question = finished(&format!("{url}/confirm?{OF}&action=purge-all&error=error+1"));
    assert_has(&question, &["Purge 1,500 dead letters?", "<code>1-0</code>"]);
    add_letter(&rig, 99_999, "error 1");
    assert_has(confirm(&url, &question), &["Purged 1,500 dead letters"]);
    assert_eq!(rig.count("XLEN {orders}:workers:dead"), 2701);

    let question = get(&format!("{url}/confirm?{OF}&action=purge&letter=0_1000000-1&letter=0_2000000-1"));
    assert_has(question, &["Purge 1 dead letter?", "<code>2-0</code>"]);
}

#[test]
fn a_click_on_an_error_chooses_exactly_the_letters_that_were_counted() {
    let long = "x".repeat(300);
    for (clicked, others) in
        [("timed out", ["Timed Out", "it timed out"]), (&long, [&(long.clone() + "y"), "x"]), ("", ["a", "b"])]
    {
        let rig = with_letters(0);
        (0..).zip([clicked, clicked, others[0], others[1]]).for_each(|(n, error)| add_letter(&rig, n, error));
        rig.try_words::<()>(&["XADD", "{orders}:workers:dead", "*", "_dead.id", "9-0", "_dead.error", clicked])
            .unwrap();
        let (_site, url) = serve(rig.admin(), same);
        let counts = get(&format!("{url}/dead?{OF}&reason=policy"));
        let chosen = link(counts.split("By error").nth(1).unwrap(), "dead?").unwrap();
        let question = get(&format!("{url}/{}&action=purge-all", chosen.replacen("dead", "confirm", 1)));
        assert_has(confirm(&url, &question), &["Purged 2 dead letters"]);
        assert_eq!(Vec::from_iter(rig.dead().iter().map(|letter| letter["_dead.id"].clone())), ["2-0", "3-0", "9-0"]);
    }
}

#[test]
fn an_entry_of_another_programs_group_is_not_retried_and_stays_where_it_is() {
    let rig = Rig::start();
    let id = rig.add("n 1");
    rig.abandon("python", 1);
    rig.run(&format!("XCLAIM orders workers python 0 {id} IDLE 600000 JUSTID"));
    // A `noack` handler never takes what waits either.
    rig.drain(Options::noack);
    let (_site, url) = serve(rig.admin(), same);
    assert_has(
        ask("POST", &format!("{url}/retry?{OF}&id={id}"), &[], "").text,
        &["Not retried", "no stream-runtime worker"],
    );
    assert_has(streamctl::at(&rig.server.url(), &format!("retry orders workers {id} --force")), &["[exit 1]"]);
    assert!(rig.pending()[0].1 == "python" && !get(&format!("{url}/group?{OF}")).contains("Retry now"));
}

#[test]
fn pages_without_a_token_or_the_users_own_authentication_refuse_and_say_what_to_write() {
    let rig = with_letters(1);
    let admin = rig.admin();
    let site = Site::serve(|| Dashboard::new(admin).router());
    for (method, page) in [("GET", "dead"), ("GET", "export"), ("POST", "apply")] {
        let answer = ask(method, &format!("{}/{page}?{OF}&action=purge-all", site.url), &[], "");
        assert_eq!(answer.status, 403);
        assert_has(answer.text, &[".token(", ".behind_own_authentication()"]);
    }
    assert_eq!(rig.dead().len(), 1);
}
