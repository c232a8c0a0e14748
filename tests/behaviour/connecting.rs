use std::sync::{Arc, Mutex};

use stream_runtime_suite::topology::Sentinel;
use tempfile::TempDir;

use crate::prelude::*;

/// Publishes an entry that fails once, and drains it.
#[track_caller]
pub fn round_trip(to: impl Into<ConnectOptions>) {
    let (to, journal, setup) = (to.into(), Journal::default(), Setup::new(String::new(), "a"));
    let publisher = block_on(Publisher::connect(to.clone())).unwrap();
    block_on(publisher.publish("orders", &Task { fail: Some(1), ..Task::numbered(1) })).unwrap();
    Rig::drain_with(setup.bare(to, &journal).register_with(work, |options| setup.options(options)));
    assert_eq!(journal.attempts_of(1), [1, 2]);
}

#[track_caller]
pub fn refusal(to: impl Into<ConnectOptions>) -> Error {
    block_on(Publisher::connect(to)).unwrap_err()
}

#[test]
fn a_unix_socket_and_a_database_number_work() {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("redis.sock").display().to_string();
    let rig = Rig::start_with(&format!("--unixsocket {socket}"));
    round_trip(format!("redis+unix://{socket}?db=2"));
    round_trip(format!("{}/3", rig.server.url()));
    assert_eq!(["db0", "db2", "db3"].map(|database| rig.info(database).is_empty()), [true, false, false]);
}

#[test]
fn a_password_may_hold_any_character() {
    let (rig, password) = (Rig::start(), "p@ss/w:rd#?&é 1");
    rig.try_words::<()>(&["ACL", "SETUSER", "ann", "on", &format!(">{password}"), "~*", "+@all"]).unwrap();
    rig.run("ACL SETUSER default off");
    let host = format!("127.0.0.1:{}", rig.server.port());
    round_trip(format!("redis://ann:{password}@{host}"));
    round_trip(format!("redis://ann:p%40ss%2Fw%3Ard%23%3F%26%C3%A9%201@{host}"));
    let apart = ConnectOptions::new(format!("redis://ann:stale@{host}")).credentials(Credentials::new("ann", password));
    assert!(!format!("{apart:?}").contains("stale") && !format!("{apart:?}").contains("p@ss"));
    round_trip(apart);
}

#[test]
fn a_token_is_fetched_again_at_each_connect() {
    let (rig, token) = (Rig::start(), Arc::new(Mutex::new(Ok("first"))));
    rig.run("ACL SETUSER app on >first ~* +@all");
    let source = Arc::clone(&token);
    let fetch = move || std::future::ready(source.lock().unwrap().map(|token| Credentials::new("app", token)));
    let to = ConnectOptions::new(rig.server.url()).credentials_from(fetch);
    let _worker = Running::start(rig.setup("a").bare(to, &rig.journal).register(work)).ready();
    *token.lock().unwrap() = Err("the vault is sealed");
    rig.run("ACL SETUSER app resetpass >second");
    rig.run("CLIENT KILL USER app");
    rig.add("n 1");
    rig.until_line("OutageStarted");
    throughout(ms(300), "it cannot log in", || rig.journal.run_count() == 0);
    *token.lock().unwrap() = Ok("second");
    rig.expect_once([1]);
}

#[test]
fn sentinel_has_a_password_of_its_own() {
    let set = Sentinel::start("");
    let url = format!("redis+sentinel://127.0.0.1:{}/main/2", set.sentinel.port);
    assert_has(block_on(Publisher::connect(url.replace("main", "mian"))).unwrap_err(), &["no primary named `mian`"]);
    set.sentinel.raw.run("ACL SETUSER default resetpass >watch");
    assert_has(block_on(Publisher::connect(&url)).unwrap_err(), &["sentinel_password"]);
    round_trip(format!("{url}?sentinel_password=watch"));
    round_trip(ConnectOptions::new(&url).sentinel_credentials(Credentials::password("watch")));
}

#[test]
fn every_connection_has_a_name() {
    let rig = Rig::start();
    let _worker = rig.worker("a", same);
    until("it is reading", || rig.is_read());
    let list: String = rig.ask("CLIENT LIST");
    let ours: Vec<_> = list.lines().filter(|line| line.contains("cmd=x") || line.contains("cmd=e")).collect();
    assert!(ours.len() >= 2 && ours.iter().all(|line| line.contains("name=stream-runtime:")), "{list}");
    assert_has(list, &["name=stream-runtime:work "]);
}

#[test]
fn a_lone_word_before_the_host_is_a_password_or_a_user_and_never_shows() {
    let rig = Rig::start();
    let with = |word: &str| rig.server.url().replace("//", &format!("//{word}@"));
    rig.run("ACL SETUSER guest on nopass ~* +@all");
    round_trip(with("guest"));
    rig.run("CONFIG SET requirepass s3cret");
    round_trip(with("s3cret"));
    round_trip(with("guest"));
    let error = refusal(with("hunter2")).to_string();
    assert!(error.contains("WRONGPASS") && !error.contains("hunter2"), "{error}");
}

#[test]
fn a_refusal_says_what_the_server_said() {
    for password in ["", "s3cret"] {
        let rig = Rig::start();
        let mut only_client = rig.connect().unwrap();
        redis::cmd("CONFIG").arg(("SET", "requirepass", password)).exec(&mut only_client).unwrap();
        redis::cmd("CONFIG").arg(("SET", "maxclients", 1)).exec(&mut only_client).unwrap();
        assert_has(
            refusal(rig.server.url().replace("//", &format!("//:{password}@"))),
            &["max number of clients", "`maxclients`"],
        );
    }
    for (arguments, said) in [("", "without any password configured"), ("--rename-command AUTH x", "unknown command")] {
        let error = refusal(Rig::start_with(arguments).server.url().replace("//", "//:hunter2@")).to_string();
        assert!(error.contains(said) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_token_that_takes_longer_than_a_connect_may_is_fetched_once_for_all_connections() {
    let (rig, fetches) = (Rig::start(), Arc::new(Mutex::new(0)));
    rig.run("ACL SETUSER app on >token ~* +@all");
    rig.add("n 1");
    let counted = Arc::clone(&fetches);
    let to = ConnectOptions::new(rig.server.url()).credentials_from(move || {
        *counted.lock().unwrap() += 1;
        async {
            tokio::time::sleep(6 * SECOND).await;
            Ok::<_, String>(Credentials::new("app", "token"))
        }
    });
    Rig::drain_with(rig.setup("a").bare(to, &rig.journal).register(work));
    assert_eq!((rig.journal.successes(), rig.journal.lines("Outage"), *fetches.lock().unwrap()), (vec![1], vec![], 1));
}

#[test]
fn a_token_that_expires_on_a_live_connection_costs_nothing() {
    let rig = Rig::start();
    rig.run("ACL SETUSER app on >token ~* +@all");
    let proxy = Proxy::with_rule(rig.server.port(), |_| None);
    let to = ConnectOptions::new(proxy.url())
        .credentials_from(|| async { Ok::<_, String>(Credentials::new("app", "token")) });
    let publisher = block_on(Publisher::connect(to.clone())).unwrap();
    let _worker = Running::start(rig.setup("a").bare(to, &rig.journal).register(work)).ready();
    for n in 0..3 {
        proxy.change_rule(|_| Some("NOAUTH Authentication required."));
        block_on(publisher.publish("orders", &Task::numbered(n))).unwrap();
        rig.expect_once(0..=n);
    }
}

#[test]
fn open_connections_log_in_again_with_a_new_token() {
    let (rig, user) = (Rig::start(), Arc::new(Mutex::new("first")));
    rig.run("ACL SETUSER first on >token ~* +@all");
    rig.run("ACL SETUSER second on >token ~* +@all");
    let source = Arc::clone(&user);
    let fetch = move || std::future::ready(Ok::<_, String>(Credentials::new(*source.lock().unwrap(), "token")));
    let to = ConnectOptions::new(rig.server.url()).credentials_from(fetch);
    let publisher = block_on(Publisher::connect(to.clone())).unwrap();
    let _worker = Running::start(rig.setup("a").bare(to, &rig.journal).register(work)).ready();
    *user.lock().unwrap() = "second";
    until("no connection has the first token", || !rig.ask::<String>("CLIENT LIST").contains("user=first"));
    // This closes the connections of that user, as a host does when their token expires.
    rig.run("ACL DELUSER first");
    block_on(publisher.publish("orders", &Task::numbered(1))).unwrap();
    rig.expect_once([1]);
    assert_eq!(rig.journal.lines("Outage"), [""; 0]);
}
