//! Three worker processes, and the faults that strike them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use stream_runtime_suite::Rig;
use stream_runtime_suite::journal::Note;
use stream_runtime_suite::proxy::Proxy;
use stream_runtime_suite::raw::Raw;
use stream_runtime_suite::wait::{SECOND, ms, now, until};
use stream_runtime_suite::worker::{Process, Signal};

use crate::Plan;

pub const IDLE: Duration = SECOND;
/// The average time between two faults.
pub const BEAT: Duration = ms(400);

pub const REPLY_LOST: &str = "the reply to a script was lost";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kill,
    Stop,
    Terminate,
    Cut,
    /// The server runs a script, and the connection breaks before its reply.
    LostReply,
    FrozenSockets,
    SlowLink,
    DeniedWrites,
    Restart,
    /// The server runs out of memory for an instant, and evicts every key that has an expiry.
    Eviction,
    /// The workers are replaced one after another.
    Deploy,
    /// What the story has added: a database that crashes, a slot that migrates, or a failover.
    Own,
}

#[derive(Debug)]
pub struct Fault {
    pub kind: Kind,
    /// `None` if it struck them all.
    pub worker: Option<String>,
    pub from: Duration,
    pub until: Duration,
}

/// Starts a worker with this URL and name.
type Launch = Box<dyn Fn(String, &str) -> Process>;

struct Worker {
    name: String,
    process: Process,
    proxy: Proxy,
    /// The fault that it is still under.
    under: Option<usize>,
    slow_until: Option<Duration>,
    /// Whether a deploy is still to replace it.
    is_outdated: bool,
}

pub struct Storm {
    workers: Vec<Worker>,
    pub rig: Rig,
    pub faults: Vec<Fault>,
    launch: Launch,
    rng: Rng,
    denied_until: Option<Duration>,
    /// Each as often as it is to come.
    kinds: Vec<Kind>,
    own: Box<dyn FnMut()>,
    /// Changes what `launch` starts.
    deploy: Box<dyn FnMut()>,
    /// The number of an entry whose runs kill their process.
    poison: Option<u64>,
}

impl Storm {
    /// Redis writes its log before it answers, which is enough to outlast a kill. Syncing would let a busy disk hold
    /// acknowledgements up, with no fault on record to explain it.
    pub fn server() -> Rig {
        Rig::start_with("--appendonly yes --appendfsync no --user worker on >pw ~* &* +@all")
    }

    pub fn gather(rig: Rig, seed: u64, launch: impl Fn(String, &str) -> Process + 'static) -> Self {
        let worker = |name: &str| {
            let proxy = Proxy::to(rig.server.port());
            let (name, process) = (name.to_owned(), launch(url(&proxy), name));
            Worker { name, process, proxy, under: None, slow_until: None, is_outdated: false }
        };
        let (workers, rng) = (["a", "b", "c"].map(worker).into(), Rng::with_seed(seed));
        use Kind::*;
        let kinds = [
            (Kill, 4),
            (Stop, 4),
            (Terminate, 3),
            (Cut, 3),
            (LostReply, 3),
            (FrozenSockets, 2),
            (SlowLink, 3),
            (DeniedWrites, 2),
            (Restart, 1),
            (Eviction, 2),
        ];
        let kinds: Vec<_> = kinds.into_iter().flat_map(|(kind, weight)| vec![kind; weight]).collect();
        Self {
            workers,
            rig,
            faults: Vec::new(),
            launch: Box::new(launch),
            rng,
            denied_until: None,
            kinds,
            own: Box::new(|| {}),
            deploy: Box::new(|| {}),
            poison: None,
        }
    }

    pub fn only(&mut self, kinds: &[Kind]) {
        self.kinds.retain(|kind| kinds.contains(kind));
    }

    pub fn without(&mut self, kind: Option<Kind>) {
        self.kinds.retain(|other| Some(*other) != kind);
    }

    pub fn also(&mut self, fault: impl FnMut() + 'static) {
        self.own = Box::new(fault);
        self.kinds.extend([Kind::Own; 2]);
    }

    pub fn more_often(&mut self, kind: Kind, weight: usize) {
        self.kinds.extend(vec![kind; weight]);
    }

    pub fn may_be_killed_by(&mut self, poison: Option<u64>) {
        self.poison = poison;
    }

    /// Begins to replace every worker. With `deploy`, that comes again as a fault, after each call of it.
    pub fn roll_out(&mut self, deploy: Option<impl FnMut() + 'static>) {
        self.workers.iter_mut().for_each(|worker| worker.is_outdated = true);
        if let Some(deploy) = deploy {
            self.deploy = Box::new(deploy);
            self.kinds.extend(vec![Kind::Deploy; self.kinds.len() / 6]);
        }
    }

    /// Strikes this often, and returns once every fault has passed.
    pub fn rage(&mut self, faults: u32) {
        for _ in 0..faults {
            let next = now() + BEAT.mul_f64(self.rng.f64() * 2.0);
            until("the next fault is due", || self.mend() <= 3 && now() >= next);
            self.strike();
        }
        until("every fault has passed", || {
            self.mend() == 0 && self.denied_until.is_none() && self.workers.iter().all(|it| it.slow_until.is_none())
        });
        let mut counts = BTreeMap::<_, u32>::new();
        self.faults.iter().for_each(|fault| *counts.entry(fault.kind).or_default() += 1);
        println!("{} faults: {counts:?}", self.faults.len());
    }

    /// The same, and meanwhile calls `produce` with one page of numbers after another. Returns how many there were: those of
    /// the plan, or more if the storm has lasted longer.
    pub fn rage_beside(&mut self, plan: Plan, page: u64, mut produce: impl FnMut(Range<u64>) + Send) -> u64 {
        let (has_passed, pause) =
            (AtomicBool::new(false), (BEAT * plan.faults).mul_f64(page as f64 / plan.entries as f64));
        std::thread::scope(|scope| {
            let producer = scope.spawn(|| {
                let mut count = 0;
                while count < plan.entries || !has_passed.load(SeqCst) {
                    let next = now() + pause;
                    produce(count..count + page);
                    count += page;
                    std::thread::sleep(next.saturating_sub(now()));
                }
                count
            });
            let raged = catch_unwind(AssertUnwindSafe(|| self.rage(plan.faults)));
            has_passed.store(true, SeqCst);
            raged.map_or_else(|panic| resume_unwind(panic), |()| producer.join().unwrap())
        })
    }

    fn strike(&mut self) {
        use Kind::*;
        let (kind, at, from) = (self.kinds[self.rng.usize(..self.kinds.len())], self.rng.usize(..3), now());
        let (mut time, worker) = (IDLE.mul_f64(0.2 + self.rng.f64() * 2.0), &mut self.workers[at]);
        match kind {
            DeniedWrites => {
                self.rig.run("ACL SETUSER worker -xadd");
                self.denied_until = Some(from + time / 2);
            }
            Restart => {
                self.rig.restart();
                time = now() - from + IDLE / 2;
            }
            Eviction => {
                evict(&self.rig);
                return;
            }
            Own => {
                (self.own)();
                time = now() - from;
            }
            Deploy => {
                (self.deploy)();
                self.workers.iter_mut().for_each(|worker| worker.is_outdated = true);
            }
            _ if worker.under.is_some() => return,
            Kill => worker.process.signal(Signal::KILL),
            Stop => worker.process.signal(Signal::STOP),
            Terminate => worker.process.signal(Signal::TERM),
            Cut => {
                worker.proxy.cut();
                time = IDLE / 2;
            }
            LostReply => {
                let journal = self.rig.journal.clone();
                worker.proxy.lose_reply_to_next_script(move || journal.note(Note::Line(REPLY_LOST.to_owned())));
            }
            SlowLink => {
                worker.proxy.set_speed(IDLE / 10, Some(1_000_000));
                worker.slow_until = Some(from + time);
            }
            FrozenSockets => {
                worker.proxy.freeze();
                time = 6 * SECOND;
            }
        }
        let worker = &mut self.workers[at];
        if matches!(kind, Kill | Stop | Terminate) {
            worker.under = Some(self.faults.len());
        }
        let worker = (!matches!(kind, Restart | DeniedWrites | Own | Deploy)).then(|| worker.name.clone());
        self.faults.push(Fault { kind, worker, from, until: from + time });
    }

    /// Ends the faults whose time is up, and gives how many workers are still under one.
    fn mend(&mut self) -> usize {
        if self.denied_until.take_if(|until| *until <= now()).is_some() {
            self.rig.run("ACL SETUSER worker +xadd");
        }
        self.replace_next_outdated();
        for worker in &mut self.workers {
            if worker.slow_until.take_if(|until| *until <= now()).is_some() {
                worker.proxy.set_speed(Duration::ZERO, None);
            }
            let exited = worker.process.exit().is_some();
            if exited && worker.under.is_none_or(|at| self.faults[at].kind != Kind::Kill) {
                // Its notes may still be in the pipe.
                worker.process.read_to_end();
                let runs = self.poison.map(|n| self.rig.journal.runs_of(n)).unwrap_or_default();
                let poisoned = runs.iter().rfind(|run| run.worker == worker.name).map(|run| run.started);
                assert!(poisoned.is_some() || worker.under.is_some(), "worker {} has exited by itself", worker.name);
                if let Some(from) = poisoned {
                    worker.under = Some(self.faults.len());
                    self.faults.push(Fault { kind: Kind::Kill, worker: Some(worker.name.clone()), from, until: from });
                }
            }
            let Some(at) = worker.under else { continue };
            let fault = &mut self.faults[at];
            if exited {
                worker.name = format!("{}{at}", &worker.name[..1]);
                (worker.process, worker.is_outdated) = ((self.launch)(url(&worker.proxy), &worker.name), false);
            } else if fault.kind == Kind::Stop && fault.until <= now() {
                worker.process.signal(Signal::CONT);
            } else {
                continue;
            }
            (fault.until, worker.under) = (now(), None);
        }
        self.workers.iter().filter(|worker| worker.under.is_some() || worker.is_outdated).count()
    }

    /// Each new worker gets a moment beside the old ones.
    fn replace_next_outdated(&mut self) {
        let is_recent = |fault: &Fault| fault.kind == Kind::Terminate && now() < fault.until + IDLE;
        let is_terminating = |worker: &Worker| worker.under.is_some_and(|at| self.faults[at].kind == Kind::Terminate);
        if !self.workers.iter().any(is_terminating)
            && !self.faults.iter().any(is_recent)
            && let Some(worker) = self.workers.iter_mut().find(|worker| worker.is_outdated && worker.under.is_none())
        {
            worker.process.signal(Signal::TERM);
            worker.under = Some(self.faults.len());
            self.faults.push(Fault {
                kind: Kind::Terminate,
                worker: Some(worker.name.clone()),
                from: now(),
                until: now(),
            });
        }
    }

    /// The share of one core that the busiest worker takes in this time.
    pub fn highest_load(&self, time: Duration) -> f64 {
        let before = Vec::from_iter(self.workers.iter().map(|worker| worker.process.cpu_time()));
        std::thread::sleep(time);
        let used = self.workers.iter().zip(before).map(|(worker, before)| worker.process.cpu_time() - before);
        used.max().unwrap_or_default().div_duration_f64(time)
    }

    pub fn names(&self) -> Vec<String> {
        self.workers.iter().map(|worker| worker.name.clone()).collect()
    }

    /// Kills the workers once they are done, or have stalled. Then the journal is complete.
    pub fn disperse_when(&mut self, is_done: impl FnMut() -> bool) {
        let journal = self.rig.journal.clone();
        self.disperse_after(|| journal.run_count(), is_done);
    }

    pub fn disperse_after(&mut self, runs: impl Fn() -> usize, is_done: impl FnMut() -> bool) {
        self.wait_until(runs, is_done);
        self.disperse();
    }

    /// Returns false if `progress` has not grown for 40 s, which is longer than any gap between a breaker's trials.
    pub fn wait_until(&mut self, progress: impl Fn() -> usize, mut is_done: impl FnMut() -> bool) -> bool {
        let mut last = (0, now());
        while self.mend() > 0 || !is_done() {
            if now() - last.1 > 40 * SECOND {
                println!("The workers have stalled. These are their panics and their latest outages:");
                let (panics, outages) = (self.rig.journal.lines("panicked"), self.rig.journal.lines("Outage"));
                panics.iter().chain(outages.iter().rev().take(10)).for_each(|line| println!("{line}"));
                return false;
            }
            std::thread::sleep(ms(200));
            last = Some((progress(), now())).filter(|(progress, _)| *progress > last.0).unwrap_or(last);
        }
        true
    }

    pub fn disperse(&mut self) {
        self.workers.clear();
        if std::env::var_os("WHOLE_JOURNAL").is_some() {
            self.rig.journal.lines("").iter().for_each(|line| println!("{line}"));
            self.rig.journal.runs().iter().for_each(|run| println!("{run:?}"));
            self.faults.iter().for_each(|fault| println!("{fault:?}"));
        }
    }
}

pub fn evict(server: &Raw) {
    let mut all = redis::pipe();
    for (name, value) in [("-policy", "volatile-lru"), ("-eviction-tenacity", "100"), ("", "1"), ("", "0")] {
        all.cmd("CONFIG").arg(("SET", format!("maxmemory{name}"), value));
    }
    all.exec(&mut server.connect().unwrap()).unwrap();
}

fn url(proxy: &Proxy) -> String {
    proxy.url().replace("//", "//worker:pw@")
}
