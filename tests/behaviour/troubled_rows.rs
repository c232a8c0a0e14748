//! Each row of a report is right or says what is wrong with it, and the others still show.

use stream_runtime_suite::topology::Cluster;
use stream_runtime_suite::web::get;

use crate::prelude::*;
use crate::{dashboard, partitions, streamctl};

fn with_two_streams() -> Rig {
    let rig = Rig::start();
    rig.add("n 1");
    rig.drain(same);
    rig.run("XADD clicks * n 1");
    rig.run("XGROUP CREATE clicks python 0");
    rig
}

#[track_caller]
fn assert_shown(url: &str, parts: &[&str]) {
    let (_site, site_url) = dashboard::serve(block_on(Admin::connect(url)).unwrap(), same);
    let page = get(&format!("{site_url}/overview"));
    assert!(!page.contains("Redis is out of reach"), "{page}");
    assert_has(page, parts);
    assert_has(streamctl::at(url, "status --check"), &[parts, &["[exit 1]"]].concat());
    assert_has(streamctl::at(url, "doctor"), &parts[..1]);
}

#[test]
fn a_name_that_is_not_utf8_has_its_length_and_says_so() {
    let rig = with_two_streams();
    (0..3).for_each(|_| rig.try_words::<()>(&[&b"XADD"[..], b"caf\xe9", b"*", b"n", b"1"]).unwrap());
    assert_shown(&rig.server.url(), &["not UTF-8", "length 3", "python"]);
    rig.try_words::<()>(&[&b"DEL"[..], b"caf\xe9"]).unwrap();
    rig.try_words::<()>(&[&b"XGROUP"[..], b"CREATE", b"orders", b"caf\xe9", b"0"]).unwrap();
    assert_shown(&rig.server.url(), &["not UTF-8", "workers"]);
}

#[test]
fn a_key_of_the_wrong_type_is_named() {
    for key in [
        "workers:info",
        "cursors",
        "workers:dead",
        "workers:replay",
        "workers:retry",
        "workers:records",
        "workers:copies",
    ] {
        let (rig, key) = (with_two_streams(), format!("{{orders}}:{key}"));
        rig.run(&format!("SET {key} oops"));
        assert_shown(&rig.server.url(), &[&key, "workers", "python"]);
    }
}

#[test]
fn a_key_that_the_user_may_not_read_spoils_only_its_row() {
    for allowed in ["~*clicks*", "~*clicks* ~orders ~{orders}:cursors"] {
        let rig = with_two_streams();
        rig.run(&format!("ACL SETUSER viewer on >password +@all {allowed}"));
        assert_shown(&rig.server.url().replace("//", "//viewer:password@"), &["NOPERM", "orders", "python"]);
    }
}

#[test]
fn a_server_that_refuses_the_dashboard_is_not_called_out_of_reach() {
    let rig = with_two_streams();
    rig.run("ACL SETUSER default -scan");
    let (_site, url) = dashboard::serve(rig.admin(), same);
    let page = get(&format!("{url}/overview"));
    assert!(page.contains("NOPERM") && !page.contains("out of reach"), "{page}");
}

#[test]
fn a_node_that_is_down_spoils_only_its_own_streams_and_partitions() {
    let (mut cluster, journal) = (Cluster::start(3, ""), Journal::default());
    let (url, down) = (cluster.url(), (cluster.home("orders") + 1) % 3);
    partitions::publish(&block_on(Publisher::connect(&url)).unwrap(), 3, (0..30).map(|n| partitions::keyed(n, 30)));
    Rig::drain_with(Setup { partitions: Some(3), ..Setup::new(url.clone(), "a") }.builder(&journal));
    cluster.nodes[down].server.stop();
    let address = format!("127.0.0.1:{}", cluster.nodes[down].port);
    assert_shown(&url, &[&address, "workers", "partitions"]);
    assert_has(streamctl::at(&url, "status orders"), &[&address, "workers"]);
    assert_has(streamctl::at(&url, "dead list orders workers --partition 0"), &["There is no such dead letter"]);
}

#[test]
fn a_stream_whose_slot_migrates_is_still_shown() {
    let cluster = Cluster::start(3, "");
    let (url, from) = (cluster.url(), cluster.home("orders"));
    Rig::drain_with(Setup::new(url.clone(), "a").builder(&Journal::default()));
    cluster.nodes[from].raw.add("n 1");
    cluster.begin_migration("orders", from, (from + 1) % 3);
    assert_shown(&url, &["migrat", "length 1", "workers"]);
}
