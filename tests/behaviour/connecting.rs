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
