//! The dashboard and `streamctl` on a Cluster and on Sentinel, under the manual's ACL.

use stream_runtime_suite::raw::Raw;
use stream_runtime_suite::topology::{Cluster, Sentinel};
use stream_runtime_suite::web::{ask, get};

use crate::acl::documented_acl;
use crate::dashboard::{OF, action, confirm, link, serve};
use crate::prelude::*;
use crate::streamctl;

/// Makes the users `worker` and `operator`, with these rows of the manual's table.
fn add_users(node: &Raw, rows: &[&str]) {
    let rule = |row: &&str| documented_acl(Some(row)).replace('\\', "");
    rows.iter().for_each(|row| node.run(&rule(row)));
    let own = include_str!("../../docs/connecting.md").lines().find(|line| line.starts_with("| Those, and")).unwrap();
    let all =
        Vec::from_iter(rows.iter().chain(&["Retention"]).map(rule)).join(" ") + " " + own.split('`').nth(1).unwrap();
    let commands = Vec::from_iter(all.split_whitespace().filter(|word| word.starts_with('+'))).join(" ");
    node.run(&format!("ACL SETUSER operator on >password allkeys {}", commands.replace('\\', "")));
}

#[test]
fn on_a_cluster_with_partitions_letters_are_found_and_replayed_and_entries_are_seen_and_added() {
    let (cluster, rig) = (Cluster::start(3, ""), Rig::start());
    cluster.nodes.iter().for_each(|node| add_users(&node.raw, &["A Cluster", "`partitions`", "Waiting for replicas"]));
    let url_of = |user: &str| cluster.url().replace("//", &format!("//{user}:password@"));
    let setup = Setup { partitions: Some(6), max_retries: 0, ..Setup::new(url_of("worker"), "a") };
    let _worker = Running::start(setup.builder(&rig.journal)).ready();
    let partitioned = block_on(Publisher::connect(&setup.url)).unwrap().partitioned("orders", 6);
    for n in 0..120 {
        let task =
            Task { key: format!("k{n}k"), fail: Some(1), mend: Some(rig.gate("up").into()), ..Task::numbered(n) };
        block_on(partitioned.publish(&task.key, &task)).unwrap();
    }
    until("all are dead", || rig.journal.lines("DeadLettered").len() == 120);
    rig.open("up");
    let (_site, url) = serve(block_on(Admin::connect(url_of("operator"))).unwrap(), same);
    assert_has(get(&format!("{url}/overview")), &["6 partitions", "120 dead letters"]);
    assert_has(
        get(&format!("{url}/group?{OF}")) + &get(&format!("{url}/pending?{OF}&state=held")),
        &["Partitions", "no such entry"],
    );
    let newest = link(&get(&format!("{url}/stream?stream=orders")), "entry?").unwrap();
    assert_has(get(&format!("{url}/{newest}")), &["Download"]);
    let letter = link(&get(&format!("{url}/dead?{OF}&text=k77k")), "letter?").unwrap();
    let question = get(&format!("{url}/{}&action=replay", letter.replacen("letter", "confirm", 1)));
    assert_has(confirm(&url, &question), &["Replayed 1 dead letter"]);
    until("it has run", || rig.journal.successes() == [77]);

    let operator = url_of("operator");
    let exported = streamctl::at(&operator, "dead export orders workers --field key=k78k");
    assert_has(
        streamctl::said(&mut streamctl::command(&operator, "publish orders --file -"), &exported),
        &["Published as"],
    );
    assert_has(streamctl::at(&operator, "publish orders n=500"), &["6 partitions; give --key", "[exit 2]"]);
    assert_has(streamctl::at(&operator, "publish orders n=500 --key k78k"), &["Published as"]);
    let partitions = Vec::from_iter(
        streamctl::at(&operator, "tail orders -n 2").lines().map(|it| it.split(' ').nth(2).map(str::to_owned)),
    );
    assert!(partitions.len() == 2 && partitions[0] == partitions[1], "{partitions:?}");
    assert_has(confirm(&url, &get(&format!("{url}/confirm?{OF}&action=purge-all"))), &["Purged 119 dead letters"]);
    until("both have run", || rig.journal.successes() == [77, 78, 500]);
    assert!(cluster.nodes.iter().all(|node| node.raw.ask::<Vec<redis::Value>>("ACL LOG").is_empty()));
}

#[test]
fn on_sentinel_it_shows_a_failover_and_then_works_on_the_new_primary() {
    let (mut set, journal) = (Sentinel::start(""), Journal::default());
    [&set.primary, &set.replica].into_iter().for_each(|node| add_users(&node.raw, &["| Sentinel |"]));
    let row = include_str!("../../docs/connecting.md").lines().find(|line| line.ends_with("| Sentinel |")).unwrap();
    set.sentinel.raw.run(&format!(
        "ACL SETUSER watcher on >password resetchannels {}",
        row.split('`').nth(3).unwrap().replace('\\', "")
    ));
    let url_of = |user: &str| {
        set.url().replace("//", &format!("//{user}:password@"))
            + "?sentinel_username=watcher&sentinel_password=password"
    };
    let (worker, operator) = (url_of("worker"), url_of("operator"));
    set.primary.raw.add_letters(3);
    let _worker = Running::start(Setup::new(worker, "a").builder(&journal)).ready();
    let (_site, url) = serve(block_on(Admin::connect(&operator)).unwrap(), same);
    assert_has(get(&format!("{url}/overview")), &["3 dead letters"]);

    set.primary.until_replicated(&set.replica);
    set.primary.server.stop();
    assert_has(get(&format!("{url}/dead?{OF}")), &["Redis is out of reach"]);
    until("it answers again", || get(&format!("{url}/dead?{OF}")).contains("Replay all"));
    let yes = action(&get(&format!("{url}/confirm?{OF}&action=replay-all")), "apply");
    assert_has(ask("POST", &format!("{url}/{yes}"), &[], "").text, &["Replay"]);
    until("they run", || journal.successes() == [1, 2, 3]);
    until("the overview follows", || !get(&format!("{url}/overview")).contains("role=\"alert\" data-key"));
    assert_has(streamctl::at(&operator, "status"), &["workers"]);
    assert_eq!([&set.replica, &set.sentinel].map(|node| node.raw.ask::<Vec<redis::Value>>("ACL LOG")), [[], []]);
}
