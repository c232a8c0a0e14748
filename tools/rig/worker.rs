//! A runtime, on threads of its own or in a child process.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, WaitOptions};
use serde::{Deserialize, Serialize};
use stream_runtime::{
    Builder, ConnectOptions, Error, EventKind, Fixed, Handle, HandlerStatus, Limit, Options, Retention, Runtime,
};
use tokio::sync::oneshot;

use crate::journal::{Journal, Note};
use crate::task::{self, PassesOn, Witness};
use crate::wait::{SECOND, ms, until};

/// How many threads a worker's handlers run on.
pub const THREADS: usize = 2;

/// The settings of a worker that runs [`task::work`], with times scaled down.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub url: String,
    pub name: String,
    /// Whether `name` is also its consumer name.
    pub stable: bool,
    pub idle: Duration,
    pub delay: Duration,
    pub max_retries: u32,
    pub concurrency: usize,
    /// Entries that retention keeps.
    pub keep: Option<u64>,
    /// Whether `workers` is a cursor.
    pub cursor: bool,
    pub ordered: bool,
    /// Whether the idempotency key is the payload's `n`.
    pub keyed: bool,
    pub has_output: bool,
    pub partitions: Option<u32>,
    pub dedupe: Option<Duration>,
    /// Whether the payload's `key` takes turns.
    pub fair: bool,
    /// Runs a second.
    pub rate: Option<u32>,
    /// The runs a second of a limit that has 8 slots.
    pub limit: Option<u32>,
    pub breaker: Option<u32>,
    pub noack: bool,
    pub batch: Option<usize>,
    pub read_ahead: Option<usize>,
    pub expire: Option<Duration>,
    /// These need `ordered` or `fair`. The rate is in runs a second.
    pub key_concurrency: Option<usize>,
    pub key_rate: Option<u32>,
    pub key_breaker: Option<u32>,
    pub debounce: Option<Duration>,
    pub total_concurrency: Option<usize>,
}

impl Setup {
    pub fn new(url: String, name: &str) -> Self {
        Self {
            url,
            name: name.to_owned(),
            stable: false,
            idle: SECOND,
            delay: ms(20),
            max_retries: 5,
            concurrency: 16,
            keep: None,
            cursor: false,
            ordered: false,
            keyed: false,
            has_output: false,
            partitions: None,
            dedupe: None,
            fair: false,
            rate: None,
            limit: None,
            breaker: None,
            noack: false,
            batch: None,
            read_ahead: None,
            expire: None,
            key_concurrency: None,
            key_rate: None,
            key_breaker: None,
            debounce: None,
            total_concurrency: None,
        }
    }

    /// The settings that differ from those of [`Self::new`].
    pub fn summary(&self) -> String {
        let [ours, plain] =
            [self, &Self::new(self.url.clone(), &self.name)].map(|it| serde_json::to_value(it).unwrap());
        let changed = ours.as_object().unwrap().iter().filter(|(name, value)| plain[name] != **value);
        Vec::from_iter(changed.map(|(name, value)| format!("{name}={value}"))).join(" ")
    }

    /// With state and a listener, and no handler yet.
    pub fn bare(&self, to: impl Into<ConnectOptions>, journal: &Journal) -> Builder {
        let (worker, journal) = (self.name.clone(), journal.clone());
        let builder = Runtime::builder(to).state(Witness { worker: worker.clone(), journal: journal.clone() });
        let builder = builder.state(PassesOn(self.has_output));
        let builder = if self.stable { builder.consumer_name(&self.name) } else { builder };
        let limit = self.limit.into_iter().fold(Limit::new().concurrency(8), |it, runs| it.rate(runs, SECOND));
        builder.limit("service", limit).on_event(move |event| {
            if !matches!(
                event.kind(),
                EventKind::Succeeded { .. } | EventKind::Synced | EventKind::RetentionApplied { held_by: None, .. }
            ) {
                journal.note(Note::Line(format!("{worker}: {:?}", event.kind())));
            }
        })
    }

    pub fn options(&self, options: Options) -> Options {
        let options = options.retention(self.keep.into_iter().fold(Retention::new(), Retention::max_length));
        let options = if self.cursor { options.cursor("workers") } else { options };
        let options = self
            .dedupe
            .into_iter()
            .fold(self.partitions.into_iter().fold(options, Options::partitions), Options::dedupe);
        let options = self.rate.into_iter().fold(options, |options, runs| options.rate(runs, SECOND));
        let options = self.limit.into_iter().fold(options, |options, _| options.limit("service"));
        let options = self.batch.into_iter().fold(options, Options::batch);
        let options = self.read_ahead.into_iter().fold(options, Options::read_ahead);
        let options = self.expire.into_iter().fold(options, Options::expire);
        let options = self.key_concurrency.into_iter().fold(options, Options::key_concurrency);
        let options = self.key_rate.into_iter().fold(options, |options, runs| options.key_rate(runs, SECOND));
        let options = self.key_breaker.into_iter().fold(options, Options::key_breaker);
        let options = self.debounce.into_iter().fold(options, Options::debounce);
        let options = self.total_concurrency.into_iter().fold(options, Options::total_concurrency);
        let options = self.breaker.into_iter().fold(options, Options::breaker).concurrency(self.concurrency);
        match self.noack {
            true => options.idle(self.idle).noack(),
            false => options.idle(self.idle).retry(Fixed::new(self.delay)).max_retries(self.max_retries),
        }
    }

    pub fn builder(&self, journal: &Journal) -> Builder {
        let (builder, options) = (self.bare(&self.url, journal), |options| self.options(options));
        macro_rules! with {
            ($handler:path) => {
                builder.register($handler).configure($handler, options)
            };
        }
        match self {
            Self { batch: Some(_), ordered: true, .. } => with!(task::work_on_batch_in_order),
            Self { batch: Some(_), .. } => with!(task::work_on_batch),
            Self { has_output: true, ordered: true, .. } => with!(task::work_in_order_and_pass_on),
            Self { has_output: true, fair: true, .. } => with!(task::work_in_turns_and_pass_on),
            Self { has_output: true, .. } => with!(task::work_and_pass_on),
            Self { ordered: true, .. } => with!(task::work_in_order),
            Self { fair: true, .. } => with!(task::work_in_turns),
            Self { keyed: true, .. } => with!(task::work_by_number),
            _ => with!(task::work),
        }
    }
}

pub fn threads() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(THREADS).enable_all().build().unwrap()
}

/// A runtime in this process. Dropping it asks it to stop.
pub struct Running {
    pub handle: Handle,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<(), Error>>,
}

impl Running {
    #[track_caller]
    pub fn start(builder: Builder) -> Self {
        let (runtime, (stop, stopped)) = (builder.build().unwrap(), oneshot::channel());
        let handle = runtime.handle();
        Self { handle, stop, thread: std::thread::spawn(|| threads().block_on(runtime.run_until(stopped))) }
    }

    #[track_caller]
    pub fn ready(self) -> Self {
        until("the worker is ready", || self.handle.is_ready() || self.thread.is_finished());
        assert!(!self.thread.is_finished(), "{:?}", self.thread.join());
        self
    }

    pub fn status(&self) -> HandlerStatus {
        self.handle.status().remove(0)
    }

    #[track_caller]
    pub fn stop(self) {
        drop(self.stop);
        until("the worker has stopped", || self.thread.is_finished());
        self.thread.join().unwrap().unwrap();
    }
}

/// A child process, which is killed when dropped.
pub struct Process {
    child: Child,
    readers: Vec<JoinHandle<()>>,
}

impl Process {
    /// Runs a program that calls [`serve`] when it is given `--worker`.
    pub fn spawn(program: impl AsRef<Path>, setup: &impl Serialize, journal: &Journal) -> Self {
        let mut command = Command::new(program.as_ref());
        command.args(["--worker", &serde_json::to_string(setup).unwrap()]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let readers = vec![copy(child.stdout.take().unwrap(), journal), copy(child.stderr.take().unwrap(), journal)];
        Self { child, readers }
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        rustix::process::kill_process(pid, signal).unwrap();
        // Its threads run on for a moment.
        if signal == Signal::STOP {
            rustix::process::waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        }
    }

    /// The processor time that it has used, as Linux or else `ps` counts it.
    pub fn cpu_time(&self) -> Duration {
        let id = self.child.id().to_string();
        if let Ok(stat) = std::fs::read_to_string(format!("/proc/{id}/stat")) {
            let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
            return ms(10 * user_and_system.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>());
        }
        let time = String::from_utf8(Command::new("ps").args(["-o", "time=", "-p", &id]).output().unwrap().stdout);
        let parts = time.unwrap().trim().split(':').fold(0.0, |sum, part| 60.0 * sum + part.parse::<f64>().unwrap());
        Duration::from_secs_f64(parts)
    }

    /// For one that has exited: waits until the journal has all that it wrote.
    pub fn read_to_end(&mut self) {
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
    }

    /// Whether it exited in success, once it has exited.
    pub fn exit(&mut self) -> Option<bool> {
        self.child.try_wait().unwrap().map(|status| status.success())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
        self.read_to_end();
    }
}

fn copy(from: impl Read + Send + 'static, journal: &Journal) -> JoinHandle<()> {
    let journal = journal.clone();
    std::thread::spawn(move || {
        for line in BufReader::new(from).lines().map_while(Result::ok) {
            journal.note(serde_json::from_str(&line).unwrap_or(Note::Line(line)));
        }
    })
}

/// In a child process, gives its settings and makes sure that it does not outlive its parent.
pub fn orders_from_parent<T: serde::de::DeserializeOwned>() -> Option<T> {
    let setup = std::env::args().skip_while(|argument| argument != "--worker").nth(1)?;
    std::thread::spawn(|| {
        _ = std::io::stdin().read(&mut [0]);
        std::process::exit(1)
    });
    Some(serde_json::from_str(&setup).unwrap())
}

/// Runs a worker until SIGTERM.
pub fn serve(builder: Builder) -> Result<(), Error> {
    tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::stderr).init();
    threads().block_on(builder.wait_for_server().build()?.run())
}
