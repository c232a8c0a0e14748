//! The story of three stages: the last stream holds each confirmed entry exactly once.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use stream_runtime::{
    Admin, Builder, Delivery, Encode, Fields, Fixed, HandlerError, Options, Output, Publisher, Retention, State,
    stream_handler,
};
use stream_runtime_suite::Rig;
use stream_runtime_suite::journal::Journal;
use stream_runtime_suite::raw::Fields as RawFields;
use stream_runtime_suite::topology::Cluster;
use stream_runtime_suite::wait::{SECOND, block_on, ms};
use stream_runtime_suite::worker::Setup;

use crate::failovers::{Failovers, Redis};
use crate::storm::{IDLE, Kind, Storm};
use crate::{Plan, Role};

const PARTITIONS: u32 = 3;

/// It is in the slot of the last stage, so those outputs are added directly. The others are staged.
const LAST: &str = "{packed}:shipped";

#[derive(Serialize, Deserialize)]
struct Order {
    n: u64,
}

/// Whether the stages use their `Output`, and not their `Publisher`.
#[derive(Clone, Copy)]
struct UsesOutput(bool);

#[stream_handler(stream = "orders", group = "workers")]
async fn pay(
    order: Order,
    delivery: Delivery,
    output: &mut Output,
    publisher: Publisher,
    State(UsesOutput(uses_output)): State<UsesOutput>,
) -> Result<(), HandlerError> {
    let (key, message) = (order.n.to_string(), Fields.encode(&order)?);
    if order.n % 997 == 1 && delivery.attempt() == 1 {
        output.send_partitioned("paid", PARTITIONS, key, message)?;
        return Err("declined".into());
    }
    match uses_output {
        true => output.send_partitioned("paid", PARTITIONS, key, message)?,
        false => _ = publisher.partitioned("paid", PARTITIONS).send(key, message).await?,
    }
    Ok(())
}

#[stream_handler(stream = "paid", group = "workers", partitions = PARTITIONS, batch = 50)]
async fn pack(
    orders: Vec<Order>,
    output: &mut Output,
    publisher: Publisher,
    State(UsesOutput(uses_output)): State<UsesOutput>,
) -> Result<(), HandlerError> {
    match uses_output {
        true => orders.iter().try_for_each(|order| output.publish("packed", order))?,
        false => _ = publisher.publish_all("packed", orders).await?,
    }
    Ok(())
}

#[stream_handler(stream = "packed", group = "workers")]
async fn ship(
    order: Order,
    output: &mut Output,
    publisher: Publisher,
    State(UsesOutput(uses_output)): State<UsesOutput>,
) -> Result<(), HandlerError> {
    match uses_output {
        true => output.publish(LAST, &order)?,
        false => _ = publisher.publish(LAST, &order).await?,
    }
    Ok(())
}

pub fn builder(setup: &Setup, journal: &Journal) -> Builder {
    let window = Retention::new().max_length(1000);
    let options = |options: Options| options.idle(IDLE).retry(Fixed::new(ms(20))).max_retries(1000).retention(window);
    let builder = setup.bare(&setup.url, journal).state(UsesOutput(setup.has_output));
    builder.register_with(pay, options).register_with(pack, options).register_with(ship, options)
}

/// What a publisher has said about an entry.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Said {
    Confirmed,
    Refused,
    InDoubt,
}

/// The first partition of `paid` is in the slot of that name, and is both a target and a source.
fn add_migrations(storm: &mut Storm, cluster: Arc<Cluster>, seed: u64) {
    let (mut home, mut rng) = (cluster.home("paid"), fastrand::Rng::with_seed(seed));
    storm.only(&[Kind::Kill, Kind::Stop, Kind::Terminate]);
    storm.also(move || {
        if rng.bool() {
            cluster.migrate("paid", home, (home + 1) % 3, || {});
            home = (home + 1) % 3;
        } else {
            cluster.nodes[rng.usize(..3)].raw.run("CLIENT KILL TYPE normal");
        }
    });
}

pub fn run(plan: Plan, has_output: bool, redis: Redis) -> Vec<String> {
    let (failovers, rig) = (Failovers::start(redis, plan.seed), Rig::start());
    let cluster = failovers.is_none().then(|| Arc::new(Cluster::start(3, "--cluster-node-timeout 30000")));
    let url = failovers.as_ref().map(|it| it.url.clone()).or(cluster.as_ref().map(|it| it.url())).unwrap();
    let (publisher, admin) =
        block_on(async { tokio::try_join!(Publisher::connect(&url), Admin::connect(&url)) }).unwrap();
    let journal = rig.journal.clone();
    let mut storm = Storm::gather(rig, plan.seed, move |_, name| {
        Role::Pipeline(Setup { has_output, ..Setup::new(url.clone(), name) }).spawn(&journal)
    });
    failovers.iter().for_each(|it| it.strike_in(&mut storm, &["orders", "paid", "packed"]));
    cluster.iter().for_each(|it| add_migrations(&mut storm, Arc::clone(it), plan.seed));

    // One publisher never sends an entry again that may have arrived, and the other deduplicates.
    let (publishers, mut ledger) = ([publisher.clone(), publisher.dedupe(600 * SECOND)], Vec::new());
    storm.rage_beside(plan, plan.entries.div_ceil(8 * u64::from(plan.faults)).min(500), |page| {
        let publish = async |n: u64| match publishers[n as usize % 2].publish("orders", &Order { n }).await {
            Ok(_) => Said::Confirmed,
            Err(error) if error.may_have_been_published() => Said::InDoubt,
            Err(_) => Said::Refused,
        };
        ledger.extend(block_on(join_all(page.map(publish))));
    });
    let raw = failovers.as_ref().map(|it| it.raw(LAST)).or(cluster.as_ref().map(|it| it.nodes[0].raw.clone())).unwrap();
    let groups = || ["orders", "paid", "packed"].map(|stream| block_on(admin.status(stream)).unwrap().groups.remove(0));
    let left = || groups().map(|it| [it.lag, it.pending, it.waiting, it.staged, it.dead]);
    let is_idle = || left().iter().all(|[unfinished @ .., _]| *unfinished == [0; 4]);
    let shipped = || raw.count(&format!("XLEN {LAST}"));
    storm.disperse_after(shipped, || is_idle() && is_idle());

    let (mut counts, mut after) = (vec![0u32; ledger.len()], "0-0".to_owned());
    while let page = raw.ask::<Vec<(String, RawFields)>>(&format!("XRANGE {LAST} ({after} + COUNT 10000"))
        && let Some((last, _)) = page.last()
    {
        after.clone_from(last);
        page.iter().for_each(|(_, fields)| counts[fields[0].1.parse::<usize>().unwrap()] += 1);
    }
    let late = storm.rig.journal.lines("OutputsDropped").len();
    let said = [Said::Confirmed, Said::Refused, Said::InDoubt]
        .map(|it| (it, ledger.iter().filter(|said| **said == it).count()));
    println!("{said:?}, {} in the last stream, {late} runs whose outputs were dropped", shipped());
    let is_wrong = |(n, count): &(usize, u32)| match ledger[*n] {
        Said::Confirmed => *count != 1,
        Said::Refused => *count != 0,
        Said::InDoubt => *count > 1,
    };
    let wrong = counts.into_iter().enumerate().filter(is_wrong);
    let mut broken =
        Vec::from_iter(wrong.map(|(n, count)| format!("entry {n} ({:?}) has arrived {count} times", ledger[n])));
    let unclean = (left() != [[0; 5]; 3]).then(left);
    broken.extend(unclean.map(|left| format!("the stages' lag, pending, waiting, staged and dead are {left:?}")));
    broken.extend(storm.rig.journal.lines("DeadLettered").into_iter().take(3));
    broken
}
