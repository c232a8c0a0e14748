//! Steps that hand work out to children.

use stream_runtime_suite::topology::Cluster;

use crate::prelude::*;
use crate::streamctl::at;

#[stream_handler(stream = "pages", group = "readers", retry = Fixed::new(ms(10)), max_retries = 1, concurrency = 4)]
pub async fn read_page(task: Task, delivery: Delivery, witness: State<Witness>) -> Outcome {
    work(task, delivery, witness).await
}

#[stream_handler(stream = "pages", group = "auditors")]
async fn audit_page(_: Task) {}

#[stream_handler(stream = "pages", group = "readers", batch = 50)]
async fn read_pages(_: Vec<Task>) {}

/// Has `n` children. The first inherits the parent's way to fail, and all its gate.
pub async fn import(it: Flow) -> Outcome {
    let children = Children::new("pages", "readers", it.task.delay.map_or(HOUR, ms));
    let children = if it.task.key == "partitioned" { children.partitions(3) } else { children };
    let list = async |_| {
        it.say("listing");
        let child = |n| Task { n, fail: it.task.fail.filter(|_| n == 0), ..it.task.clone() };
        Ok::<_, Error>(Vec::from_iter((0..it.task.n).map(child)))
    };
    let tally = it.steps.fan_out("pages", children, list).await?;
    it.step(&format!("{} {} {}", tally.succeeded(), tally.dead(), tally.unfinished()), 0).await
}

fn parent(rig: &Rig) -> Builder {
    rig.setup("a").flow(&rig.journal, import)
}

#[test]
fn a_fan_out_ends_once_when_its_own_group_has_settled_the_last_child() {
    let rig = Rig::start();
    let _parent = Running::start(parent(&rig).register(audit_page)).ready();
    let id = rig.add("n 2500");
    rig.until_sleeping(1);
    throughout(SECOND, "another group's successes do not count", || rig.journal.said() == ["listing"]);
    assert_has(
        at(&rig.server.url(), &format!("pending orders workers --id {id}")),
        &["pages", "children", "2500 unfinished"],
    );
    let _readers = ["b", "c"].map(|_| Running::start(rig.bare().register(read_page)));
    rig.expect_said(&["listing", "2500 0 0"]);
    assert_eq!((rig.journal.successes(), rig.count("XLEN pages")), (Vec::from_iter(0..2500), 2500));
    rig.expect_nothing_left();
}

#[test]
fn no_children_end_at_once_and_too_many_are_refused() {
    let rig = Rig::start();
    let _parent = Running::start(parent(&rig));
    rig.add("n 0");
    rig.expect_said(&["listing", "0 0 0"]);
    rig.add("n 100001");
    until("it is dead", || rig.dead().len() == 1);
    assert_has(&rig.dead()[0]["_dead.error"], &["100,000"]);
    assert_eq!((&*rig.dead()[0]["_dead.reason"], rig.count("EXISTS pages")), ("permanent", 0));
}

#[test]
fn a_dead_child_does_not_block_its_parent() {
    let rig = Rig::start();
    let _worker = Running::start(parent(&rig).register(read_page));
    rig.add("n 10 fail 99");
    rig.expect_said(&["listing", "9 1 0"]);
}

#[test]
fn a_dead_child_that_is_replayed_in_time_counts_as_a_success() {
    let rig = Rig::start();
    let _readers = Running::start(rig.bare().register(read_page)).ready();
    let (first, gate) = (rig.flow(import), rig.gate("go"));
    rig.add(&format!("n 2 fail 99 mend {} gate {gate}", rig.gate("mended")));
    rig.until_sleeping(1);
    first.stop();
    rig.open("go");
    until("it is dead", || rig.count("XLEN {pages}:readers:dead") == 1);
    rig.open("mended");
    let readers = block_on(rig.admin().group("pages", "readers")).unwrap();
    block_on(readers.replay(&Filter::all(), drop)).unwrap();
    until("it is settled", || rig.journal.successes() == [0, 1] && rig.count("EXISTS {pages}:readers:records") == 0);
    let _second = rig.flow(import);
    rig.expect_said(&["listing", "2 0 0"]);
}

#[test]
fn at_the_deadline_the_rest_are_unfinished_and_leave_nothing_when_they_end() {
    let rig = Rig::start();
    let _worker = Running::start(parent(&rig).register(read_page));
    rig.add(&format!("n 3 delay 300 gate {}", rig.gate("go")));
    rig.expect_said(&["listing", "0 0 3"]);
    rig.open("go");
    until("they are settled", || {
        rig.journal.successes().len() == 3 && rig.ask::<Vec<redis::Value>>("XPENDING pages readers - + 1").is_empty()
    });
    rig.expect_nothing_left();
}

#[test]
fn batches_and_partitions_report_across_a_cluster() {
    let (cluster, journal) = (Cluster::start(3, ""), Journal::default());
    let builder = Setup::new(cluster.url(), "a").flow(&journal, import);
    let _worker = Running::start(builder.register_with(read_pages, |it| it.partitions(3))).ready();
    cluster.nodes[0].raw.add("n 3000 key partitioned");
    until("it ends", || journal.said().len() == 2);
    assert_eq!(journal.said(), ["listing", "3000 0 0"]);
}

#[test]
fn children_that_are_duplicates_or_debounced_are_counted() {
    #[stream_handler(stream = "pages", group = "readers", idempotency_key = "key", dedupe = "1h")]
    async fn once(_: Task) {}
    #[stream_handler(stream = "pages", group = "readers", key = "key", debounce = "100ms")]
    async fn debounced(_: Task) {}

    let cases: [fn(Builder) -> Builder; 2] = [|it| it.register(once), |it| it.register(debounced)];
    for with_readers in cases {
        let rig = Rig::start();
        let _worker = Running::start(with_readers(parent(&rig))).ready();
        rig.add("n 50 key same");
        rig.expect_said(&["listing", "50 0 0"]);
    }
}
