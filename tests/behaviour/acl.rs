//! The rules in the manual are enough.

use crate::prelude::*;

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
    until("the old replay stream is gone", || rig.count("EXISTS {orders}:workers:replay") == 0);
    rig.run("XGROUP DESTROY orders workers");
    rig.until_line("GroupRecreated");
    worker.stop();
    rig.run("XGROUP DESTROY orders workers");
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
    let setup =
        Setup { url: limited(&rig, &["`partitions`", "Waiting for replicas"]), partitions: Some(2), ..rig.setup("a") };
    let publisher = block_on(Publisher::connect(&setup.url)).unwrap().partitioned("orders", 2);
    block_on(publisher.publish("k", &Task { fail: Some(1), ..Task::numbered(1) })).unwrap();
    Rig::drain_with(setup.builder(&rig.journal));
    assert_eq!((rig.journal.successes(), rig.ask::<Vec<redis::Value>>("ACL LOG")), (vec![1], vec![]));
}

#[test]
fn the_documented_acl_is_enough_for_steps() {
    let rig = Rig::start();
    let setup = Setup { url: limited(&rig, &["`Steps`", "Waiting for replicas"]), ..rig.setup("a") };
    block_on(block_on(Publisher::connect(&setup.url)).unwrap().signal("orders", "workers", "0", "go", &())).unwrap();
    rig.add("n 0");
    let _worker = Running::start(setup.flow(&rig.journal, |it| async move {
        it.steps.wait_for::<()>("go", HOUR).await?;
        it.steps.sleep("nap", ms(10)).await?;
        it.step("end", 1).await
    }));
    rig.expect_said(&["end", "end"]);
    assert_eq!(rig.ask::<Vec<redis::Value>>("ACL LOG"), []);
}

#[test]
fn the_documented_acl_is_enough_for_a_channel() {
    #[channel_handler(channel = "news")]
    async fn hear(notice: Notice<u8>, State(witness): State<Witness>) {
        witness.journal.note(Note::Line(format!("{notice:?}")));
    }
    let rig = Rig::start();
    let url = limited(&rig, &["A channel handler", "Waiting for replicas"]);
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
    let support =
        ["find orders --field n=1", "erase orders --field n=2 --yes", "backlog OF", "key list OF", "cancel OF 1-1"];
    let all = support.into_iter().chain([&replay, &retry, "trim orders --max-length 0"]).chain(cursor).chain(others);
    for command in all {
        let said = crate::streamctl::at(&setup.url, &command.replace("OF", "orders workers"));
        assert!(!said.contains("[exit 2]"), "{command}: {said}");
    }
    assert_eq!(rig.ask::<Vec<redis::Value>>("ACL LOG"), []);
}

#[test]
fn a_worker_that_lacks_what_the_waiting_room_needs_says_so_at_its_start_and_goes_on_once_it_has_it() {
    let rig = Rig::start();
    rig.run(&(documented_acl(None) + " -hlen -zcount"));
    rig.add("n 1");
    let setup = Setup { url: rig.server.url().replace("//", "//worker:password@"), ..rig.setup("a") };
    let _worker = Running::start(setup.builder(&rig.journal));
    rig.until_line("this user lacks +zcount +hlen;");
    assert_eq!(rig.journal.run_count(), 0);
    rig.run("ACL SETUSER worker +hlen +zcount");
    rig.expect_once([1]);
}
