use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use stream_runtime_suite::topology::{Cluster, Node, Sentinel};
use tempfile::TempDir;

use crate::prelude::*;

/// Publishes an entry that fails once, and drains it.
#[track_caller]
fn round_trip(to: impl Into<ConnectOptions>) {
    let (to, journal, setup) = (to.into(), Journal::default(), Setup::new(String::new(), "a"));
    let publisher = block_on(Publisher::connect(to.clone())).unwrap();
    block_on(publisher.publish("orders", &Task { fail: Some(1), ..Task::numbered(1) })).unwrap();
    Rig::drain_with(setup.bare(to, &journal).register_with(work, |options| setup.options(options)));
    assert_eq!(journal.attempts_of(1), [1, 2]);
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
    assert!(ours.len() >= 2 && ours.iter().all(|line| line.contains("name=stream-runtime:work")), "{list}");
}

#[test]
fn the_documented_acl_is_enough_and_all_of_it_is_used() {
    let (rig, rule) = (Rig::start(), documented_acl(None));
    let rule = rule.as_str();
    rig.run(rule);
    rig.add("n 0");
    rig.abandon("gone", 1);
    rig.add("n 1 fail 1");
    rig.add("n 2 fail 99");
    rig.run("XADD {orders}:workers:replay * _dead.id 1-0 n 3");
    rig.run("HSET {orders}:workers:errors 1-1 stray");
    rig.run("CONFIG RESETSTAT");

    let setup = Setup { url: rig.server.url().replace("//", "//worker:password@"), ..rig.setup("a") };
    let worker = Running::start(setup.builder(&rig.journal));
    rig.add("n 4 sleep 1000");
    rig.expect_once([0, 1, 3, 4]);
    rig.run("XGROUP DESTROY orders workers");
    rig.until_line("GroupRecreated");
    worker.stop();
    Rig::drain_with(setup.builder(&rig.journal));
    assert_eq!(rig.ask::<Vec<redis::Value>>("ACL LOG"), []);
    let used: String = rig.ask("INFO commandstats");
    for command in rule.split_whitespace().filter_map(|word| word.strip_prefix('+')) {
        // Redis 6.2 counts subcommands together.
        let family = command.split('|').next().unwrap();
        assert!(
            [command, family].iter().any(|name| used.contains(&format!("cmdstat_{name}:"))),
            "{command} is not needed"
        );
    }
}

struct Certificates {
    authority: String,
    chain: String,
    key: String,
    folder: TempDir,
}

impl Certificates {
    fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let chain = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        Self {
            authority: authority.pem(),
            chain: chain.pem(),
            key: key.serialize_pem(),
            folder: TempDir::new().unwrap(),
        }
    }

    fn arguments(&self) -> String {
        let file = |(name, pem): (&str, &String)| {
            let path = self.folder.path().join(name);
            std::fs::write(&path, pem).unwrap();
            format!("--tls-{name}-file {}", path.display())
        };
        let files = [("ca-cert", &self.authority), ("cert", &self.chain), ("key", &self.key)].map(file);
        format!("--tls-replication yes {}", files.join(" "))
    }

    fn trusting(&self, url: &str) -> ConnectOptions {
        ConnectOptions::new(url.replacen("redis", "rediss", 1)).ca_certificate(self.authority.as_str())
    }

    fn mutual(&self, url: &str) -> ConnectOptions {
        self.trusting(url).client_certificate(self.chain.as_str(), self.key.as_str())
    }
}

#[test]
fn tls_works_with_a_private_authority_and_refuses_a_stranger() {
    let certificates = Certificates::new();
    let node = Node::start(&certificates.arguments());
    let url = format!("redis://127.0.0.1:{}", node.port);
    round_trip(certificates.mutual(&url));
    let refusal = |to: ConnectOptions| block_on(Publisher::connect(to)).unwrap_err();
    assert_has(refusal(Certificates::new().mutual(&url)), &["certificate"]);
    assert_has(refusal(certificates.trusting(&url)), &["cannot connect"]);
    assert_has(refusal(url.as_str().into()), &["TLS"]);

    let file = |name| certificates.folder.path().join(name).display().to_string();
    let files = format!("--cacert {} --cert {} --cert-key {}", file("ca-cert"), file("cert"), file("key"));
    assert_has(
        crate::streamctl::at(&url.replacen("redis", "rediss", 1), &format!("status {files}")),
        &["orders: length 1"],
    );
}

#[test]
fn tls_works_behind_sentinel_and_on_a_cluster() {
    let certificates = Certificates::new();
    let set = Sentinel::start(&certificates.arguments());
    round_trip(certificates.mutual(&set.url()));
    let cluster = Cluster::start(3, &format!("--tls-cluster yes {}", certificates.arguments()));
    round_trip(certificates.mutual(&cluster.url()));
}

/// The manual's rule, with what its table adds in the row that holds this text.
pub fn documented_acl(row: Option<&str>) -> String {
    let page = include_str!("../../docs/connecting.md");
    let rule = page[page.find("ACL SETUSER").unwrap()..].split("```").next().unwrap();
    let rows = page.lines().filter(|line| line.starts_with("| `+") && row.is_some_and(|row| line.contains(row)));
    rows.fold(rule.to_owned(), |rule, line| rule + " " + line.split('`').nth(1).unwrap())
}

/// The URL of a user that has the smallest ACL and these rows.
fn limited(rig: &Rig, rows: &[&str]) -> String {
    rows.iter().for_each(|row| rig.run(&documented_acl(Some(row))));
    rig.server.url().replace("//", "//worker:password@")
}

#[test]
fn the_documented_acl_is_enough_for_partitions() {
    let rig = Rig::start();
    let setup = Setup { url: limited(&rig, &["`partitions`"]), partitions: Some(2), ..rig.setup("a") };
    let publisher = block_on(Publisher::connect(&setup.url)).unwrap().partitioned("orders", 2);
    block_on(publisher.publish("k", &Task { fail: Some(1), ..Task::numbered(1) })).unwrap();
    Rig::drain_with(setup.builder(&rig.journal));
    assert_eq!((rig.journal.successes(), rig.ask::<Vec<redis::Value>>("ACL LOG")), (vec![1], vec![]));
}

#[test]
fn the_documented_acl_is_enough_for_a_channel() {
    #[channel_handler(channel = "news")]
    async fn hear(notice: Notice<u8>, State(witness): State<Witness>) {
        witness.journal.note(Note::Line(format!("{notice:?}")));
    }
    let rig = Rig::start();
    let url = limited(&rig, &["A channel handler"]);
    rig.run("ACL SETUSER worker resetchannels &news +publish");
    let _worker = Running::start(rig.setup("a").bare(&url, &rig.journal).register(hear)).ready();
    block_on(block_on(Publisher::connect(&url)).unwrap().notify("news", &7)).unwrap();
    rig.until_line("Message(7)");
    assert_eq!(rig.ask::<Vec<redis::Value>>("ACL LOG"), []);
}

#[test]
fn the_documented_acl_is_enough_for_retention_and_for_streamctl() {
    let rig = Rig::start();
    let ids = [rig.add("n 1 fail 1 how permanent"), rig.add("n 2 fail 1 how permanent"), rig.add("n 3")];
    let setup = Setup { url: limited(&rig, &["Retention"]), keep: Some(2), ..rig.setup("a") };
    let worker = Running::start(setup.builder(&rig.journal).configure(work, |options| options.alert_age(SECOND)));
    until("it is trimmed", || rig.dead().len() == 2 && rig.count("XLEN orders") == 2);
    worker.stop();
    rig.drain(|options| options.cursor("c"));

    let row = include_str!("../../docs/connecting.md").lines().find(|line| line.starts_with("| Those, and")).unwrap();
    rig.run(&format!("ACL SETUSER worker allkeys {}", row.split('`').nth(1).unwrap().replace('\\', "")));
    let (replay, retry) = (format!("dead replay OF {}", ids[0]), format!("retry OF {}", ids[2]));
    let cursor = ["cursor reset orders c --to latest", "cursor clear-gaps orders c", "cursor remove orders c"];
    let others =
        ["status", "doctor", "pending OF", "dead list OF", "dead purge OF --all --yes", "pause OF", "resume OF"];
    for command in [&replay, &retry, "trim orders --max-length 0"].into_iter().chain(cursor).chain(others) {
        let said = crate::streamctl::at(&setup.url, &command.replace("OF", "orders workers"));
        assert!(!said.contains("[exit 2]"), "{command}: {said}");
    }
    assert_eq!(rig.ask::<Vec<redis::Value>>("ACL LOG"), []);
}
