//! The story of workflows, behind a producer that trims: no finished step runs again, each wait takes one branch, and each
//! fan-out ends once with the right tally.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use stream_runtime::{
    Admin, Builder, Children, Error, Fixed, HandlerError, Options, Publisher, ResultExt, State, Steps, stream_handler,
};
use stream_runtime_suite::Rig;
use stream_runtime_suite::journal::{Journal, Note};
use stream_runtime_suite::raw::{Fields, Raw};
use stream_runtime_suite::wait::{SECOND, block_on, ms, now};
use stream_runtime_suite::worker::Setup;

use crate::failovers::{Failovers, Redis};
use crate::storm::{IDLE, Storm};
use crate::{Plan, Role};

const CHILDREN: u64 = 12;
/// The producer keeps this many entries, and signals an entry about as many entries later, when its wait ends.
const KEPT: u64 = 400;
const MARK: &str = "noted by the workflow: ";

#[derive(Serialize, Deserialize)]
struct Order {
    n: u64,
}

/// What a step adds to the stream `done`.
#[derive(Serialize)]
struct Done<'a> {
    n: u64,
    step: &'a str,
}

/// A line of the journal.
#[derive(Debug, Serialize, Deserialize)]
struct Seen {
    n: u64,
    step: String,
    process: u32,
    run_began: Duration,
    /// `None` at the step's start.
    finished: Option<Duration>,
}

#[stream_handler(stream = "orders", group = "workers", idempotency_key = "n", concurrency = 64)]
async fn fulfil(Order { n }: Order, steps: Steps, State(journal): State<Journal>) -> Result<(), HandlerError> {
    let (process, run_began) = (std::process::id(), now());
    let note = |step: &str, finished| {
        let seen = Seen { n, step: step.to_owned(), process, run_began, finished };
        journal.note(Note::Line(format!("{MARK}{}", serde_json::to_string(&seen).unwrap())));
    };
    let run = async |name: String| {
        steps
            .run(&name, async |step| {
                note(&name, None);
                step.publish("done", &Done { n, step: &name })
            })
            .await?;
        note(&name, Some(now()));
        Ok::<_, HandlerError>(())
    };
    tokio::try_join!(run("left".into()), run("right".into()))?;
    steps.sleep("nap", ms(300)).await?;

    let signal = steps.wait_for::<u64>("go", ms(1300)).await?;
    run(signal.map_or("timeout".into(), |value| format!("signal {value}"))).await?;
    if n % 20 == 0 {
        let list = async |_| Ok::<_, Error>(Vec::from_iter((0..CHILDREN).map(|n| Order { n })));
        let tally = steps.fan_out("parts", Children::new("parts", "workers", 3600 * SECOND), list).await?;
        run(format!("tally {} {} {}", tally.succeeded(), tally.dead(), tally.unfinished())).await?;
    }
    run("end".into()).await
}

#[stream_handler(stream = "parts", group = "workers")]
async fn make_part(Order { n }: Order) -> Result<(), HandlerError> {
    if n == 0 { Ok(Err("this part is always broken").permanent()?) } else { Ok(()) }
}

pub fn builder(setup: &Setup, journal: &Journal) -> Builder {
    let options = |options: Options| options.idle(IDLE).retry(Fixed::new(ms(20))).max_retries(1000);
    let builder = setup.bare(&setup.url, journal).state(journal.clone());
    builder.register_with(fulfil, options).register_with(make_part, options)
}

pub fn run(plan: Plan) -> Vec<String> {
    let (failovers, rig) = (Failovers::start(Redis::FailingOver, plan.seed).unwrap(), Rig::start());
    let (url, journal) = (failovers.url.clone(), rig.journal.clone());
    let (publisher, admin) =
        block_on(async { tokio::try_join!(Publisher::connect(&url), Admin::connect(&url)) }).unwrap();
    let mut storm =
        Storm::gather(rig, plan.seed, move |_, name| Role::Steps(Setup::new(url.clone(), name)).spawn(&journal));
    failovers.strike_in(&mut storm, &["orders", "orders", "parts", "done"]);

    // A third of the entries get their signal first, a third at about the end of their wait, and a third never.
    let (try_everywhere, mut confirmed) = (failovers.try_everywhere(), Vec::new());
    storm.rage_beside(plan, plan.entries.div_ceil(8 * u64::from(plan.faults)).min(100), |page| {
        let signal = async |n: u64| publisher.signal("orders", "workers", &n.to_string(), "go", &n).await.is_ok();
        let publish = async |n: u64| {
            let is_signalled = n.is_multiple_of(3) && signal(n).await;
            if let Some(earlier) = n.checked_sub(KEPT).filter(|earlier| earlier % 3 == 1) {
                signal(earlier).await;
            }
            publisher.publish("orders", &Order { n }).await.is_ok().then_some((n, is_signalled))
        };
        confirmed.extend(block_on(join_all(page.map(publish))).into_iter().flatten());
        try_everywhere(redis::cmd("XTRIM").arg(("orders", "MAXLEN", KEPT)));
    });
    let done = failovers.raw("done");
    let groups = || ["orders", "parts"].map(|stream| block_on(admin.status(stream)).unwrap().groups.remove(0));
    let is_idle = || groups().iter().all(|it| [it.lag, it.pending, it.waiting, it.staged] == [0; 4]);
    storm.disperse_after(|| done.count("XLEN done"), || is_idle() && is_idle());

    let seen = storm.rig.journal.lines(MARK);
    let seen = Vec::from_iter(seen.iter().map(|line| serde_json::from_str(&line[MARK.len()..]).unwrap()));
    let [orders, parts] = groups();
    let mut broken = wrong_outputs(outputs_in(&done), &confirmed, orders.lost_unread + orders.lost_pending);
    broken.extend(repeated_steps(&seen));
    let fan_outs = failovers.raw("parts").count("XLEN parts") as u64 / CHILDREN;
    if !is_idle() || (orders.dead, parts.dead) != (0, fan_outs) {
        broken.push(format!("after {fan_outs} fan-outs the groups are {orders:?} and {parts:?}"));
    }
    broken
}

/// A run that began earlier may be at the same step, as one that has lost its lease is.
fn repeated_steps(seen: &[Seen]) -> Vec<String> {
    let mut finished = HashMap::<_, Duration>::new();
    for (seen, at) in seen.iter().filter_map(|seen| Some((seen, seen.finished?))) {
        finished.entry((seen.n, &seen.step)).and_modify(|first| *first = at.min(*first)).or_insert(at);
    }
    let is_repeated = |it: &&Seen| {
        it.finished.is_none() && finished.get(&(it.n, &it.step)).is_some_and(|first| *first < it.run_began)
    };
    let describe = |Seen { n, step, .. }: &Seen| {
        let history = String::from_iter(seen.iter().filter(|it| it.n == *n).map(|it| format!("\n  {it:?}")));
        format!("step {step:?} of entry {n} ran again after it had finished:{history}")
    };
    seen.iter().filter(is_repeated).map(describe).collect()
}

fn outputs_in(done: &Raw) -> HashMap<u64, Vec<String>> {
    let mut outputs = HashMap::<_, Vec<_>>::new();
    for (_, fields) in done.ask::<Vec<(String, Fields)>>("XRANGE done - +") {
        outputs.entry(fields[0].1.parse().unwrap()).or_default().push(fields[1].1.clone());
    }
    outputs
}

/// An entry whose wait has timed out has had a copy. The trim may take any other from a worker that dies, which is a loss which the group must have on record.
fn wrong_outputs(
    mut outputs: HashMap<u64, Vec<String>>,
    confirmed: &[(u64, bool)],
    recorded_losses: u64,
) -> Vec<String> {
    let (mut broken, mut trimmed, mut timeouts) = (Vec::new(), 0, 0);
    for &(n, is_signalled) in confirmed {
        let mut got = outputs.remove(&n).unwrap_or_default();
        let has_timed_out = n % 3 == 2 || (!is_signalled && got.iter().any(|step| step == "timeout"));
        let branch = if has_timed_out { "timeout".to_owned() } else { format!("signal {n}") };
        let mut expected = vec!["left".to_owned(), "right".to_owned(), branch, "end".to_owned()];
        expected.extend((n % 20 == 0).then(|| format!("tally {} 1 0", CHILDREN - 1)));
        got.sort();
        expected.sort();
        timeouts += usize::from(has_timed_out && n % 3 == 1);
        if got != expected && !got.iter().any(|step| step == "timeout") && got.is_sorted_by(|a, b| a < b) {
            trimmed += 1;
        } else if got != expected {
            broken.push(format!("entry {n} has the outputs {got:?}"));
        }
    }
    println!("{} confirmed, {trimmed} trimmed before they had waited, {timeouts} late signals", confirmed.len());
    if trimmed > recorded_losses {
        broken.push(format!("{trimmed} entries are lost, and the group has {recorded_losses} on record"));
    }
    broken
}
