//! Steps that wait for a signal.

use stream_runtime_suite::topology::Cluster;

use crate::prelude::*;

/// It waits for the entry's `delay` in milliseconds, or else for an hour.
async fn confirm(it: Flow) -> Outcome {
    it.pass_gate().await;
    let by = it.steps.wait_for::<String>("confirmed", it.task.delay.map_or(HOUR, ms)).await?;
    it.step(&format!("{} {}", it.task.n, by.as_deref().unwrap_or("timed out")), it.task.fail.unwrap_or(0) as usize)
        .await
}

fn signal(publisher: &Publisher, n: u64, by: &str) {
    block_on(publisher.signal("orders", "workers", &n.to_string(), "confirmed", by)).unwrap();
}

#[test]
fn a_signal_ends_its_wait_whether_it_comes_before_the_entry_before_the_wait_or_during_it() {
    let rig = Rig::start();
    let publisher = rig.publisher();
    signal(&publisher, 0, "first");
    signal(&publisher, 0, "second");
    let _worker = rig.flow(confirm);
    rig.add("n 0");
    rig.expect_said(&["0 first"]);

    rig.add(&format!("n 1 gate {}", rig.gate("go")));
    until("it is read", || rig.pending().len() == 1);
    signal(&publisher, 1, "early");
    rig.open("go");
    rig.expect_said(&["0 first", "1 early"]);

    rig.add("n 2");
    rig.until_sleeping(1);
    block_on(publisher.signal("orders", "workers", "2", "another name", "wrong")).unwrap();
    signal(&publisher, 2, "late");
    rig.expect_said(&["0 first", "1 early", "2 late"]);
    rig.expect_nothing_left();
}

#[test]
fn a_timeout_that_has_won_stays_so() {
    let rig = Rig::start();
    let _worker = Running::start(Setup { delay: SECOND, ..rig.setup("a") }.flow(&rig.journal, confirm));
    rig.add("n 0 delay 50 fail 1");
    rig.until_line("> 0 timed out");
    signal(&rig.publisher(), 0, "late");
    rig.expect_said(&["0 timed out"; 2]);
}

#[test]
fn with_no_worker_at_the_deadline_the_time_of_the_signal_decides() {
    let rig = Rig::start();
    let (worker, publisher) = (rig.flow(confirm), rig.publisher());
    rig.add_many(0..2, "delay 3000");
    rig.until_sleeping(2);
    let deadline = now() + 3 * SECOND + ms(50);
    worker.stop();
    signal(&publisher, 0, "in time");
    until("the deadline has passed", || now() > deadline);
    signal(&publisher, 1, "late");
    let _worker = Running::start(Setup { concurrency: 1, ..rig.setup("b") }.flow(&rig.journal, confirm));
    rig.expect_said(&["0 in time", "1 timed out"]);
}

#[test]
fn no_signal_is_missed_that_races_with_its_wait() {
    let rig = Rig::start();
    let (_worker, publisher) = (rig.flow(confirm), rig.publisher());
    let race = async |n: u64| {
        tokio::time::sleep(ms(n / 2)).await;
        publisher.publish("orders", &Task::numbered(n)).await?;
        tokio::time::sleep(ms(n % 8)).await;
        publisher.signal("orders", "workers", &n.to_string(), "confirmed", "us").await
    };
    block_on(futures_util::future::try_join_all((0..2000).map(race))).unwrap();
    until("all have ended", || rig.journal.said().len() == 2000 && rig.is_settled());
    rig.expect_nothing_left();
}

#[stream_handler(stream = "clicks", group = "signals")]
async fn pass_on_click(click: Task, output: &mut Output) -> Result<(), Error> {
    let key = click.n.to_string();
    output.signal_partitioned("orders", 3, &key, "workers", &key, "confirmed", "click")
}

#[test]
fn on_a_cluster_a_publisher_and_an_output_reach_an_entry_in_its_partition() {
    let (cluster, journal) = (Cluster::start(3, ""), Journal::default());
    let setup = Setup { partitions: Some(3), ..Setup::new(cluster.url(), "a") };
    let _worker = Running::start(setup.flow(&journal, confirm).register(pass_on_click)).ready();
    block_on(async {
        let publisher = Publisher::connect(cluster.url()).await?;
        let orders = publisher.partitioned("orders", 3);
        for (n, key) in (0..20).map(|n| (n, n.to_string())) {
            orders.publish(&key, &Task::numbered(n)).await?;
            match n % 2 {
                0 => orders.signal(&key, "workers", &key, "confirmed", "publisher").await?,
                _ => _ = publisher.publish("clicks", &Task::numbered(n)).await?,
            }
        }
        let refused = publisher.signal("orders", "workers", "1", "confirmed", "nobody").await;
        assert_has(refused.unwrap_err(), &["partitions"]);
        Ok::<_, Error>(())
    })
    .unwrap();
    until("all have their signals", || [" click", " publisher"].map(|by| journal.lines(by).len()) == [10, 10]);
}

#[test]
fn a_signal_whose_entry_never_comes_is_forgotten_after_a_week() {
    let rig = Rig::start();
    let publisher = rig.publisher();
    (0..2).for_each(|n| signal(&publisher, n, "early"));
    rig.run(&format!("ZINCRBY {{orders}}:workers:arrivals -{} 0", (7 * 24 * HOUR).as_millis()));
    let _worker = rig.flow(confirm);
    until("it is forgotten", || rig.ask::<Vec<String>>("HKEYS {orders}:workers:signals") == ["1"]);
}
