use std::ops::Deref;

use stream_runtime::admin::{Admin, GroupAdmin, GroupStatus};
use stream_runtime::{Builder, Options, Publisher, TestServer};
use tempfile::TempDir;

use crate::flow::{Flow, Outcome};
use crate::journal::Journal;
use crate::raw::Raw;
use crate::task::work;
use crate::wait::{block_on, until};
use crate::worker::{Running, Setup, threads};

/// One test's server and journal. If the test fails, it prints the journal.
pub struct Rig {
    pub server: TestServer,
    pub raw: Raw,
    pub journal: Journal,
    folder: TempDir,
}

impl Rig {
    pub fn start() -> Self {
        Self::start_with("")
    }

    pub fn start_with(arguments: &str) -> Self {
        let server = block_on(TestServer::start_with(arguments.split_whitespace()));
        Self { raw: Raw::at(server.port()), server, journal: Journal::default(), folder: TempDir::new().unwrap() }
    }

    pub fn restart(&mut self) {
        block_on(self.server.restart());
    }

    pub fn setup(&self, name: &str) -> Setup {
        Setup::new(self.server.url(), name)
    }

    /// With state and a listener, and no handler yet.
    pub fn bare(&self) -> Builder {
        self.setup("a").bare(self.server.url(), &self.journal)
    }

    pub fn builder(&self, name: &str, change: impl FnOnce(Options) -> Options) -> Builder {
        self.setup(name).builder(&self.journal).configure(work, change)
    }

    #[track_caller]
    pub fn worker(&self, name: &str, change: impl FnOnce(Options) -> Options) -> Running {
        Running::start(self.builder(name, change)).ready()
    }

    /// Starts a worker whose handler has steps.
    #[track_caller]
    pub fn flow<F: Future<Output = Outcome> + Send + 'static>(
        &self,
        body: impl Fn(Flow) -> F + Send + Sync + 'static,
    ) -> Running {
        Running::start(self.setup("a").flow(&self.journal, body)).ready()
    }

    /// Waits until the flows have said this much and all is settled, and compares.
    #[track_caller]
    pub fn expect_said(&self, expected: &[&str]) {
        until("all is said and settled", || self.journal.said().len() >= expected.len() && self.is_settled());
        assert_eq!(self.journal.said(), expected);
    }

    #[track_caller]
    pub fn until_sleeping(&self, count: u64) {
        let admin = self.admin();
        let sleeping = || Some(block_on(admin.status("orders")).ok()?.groups.first()?.sleeping);
        until("they wait in a step", || sleeping() == Some(count));
    }

    /// The group keeps no key for good but its settings, its owners and its dead letters.
    #[track_caller]
    pub fn expect_nothing_left(&self) {
        let is_lasting = |key: &String| {
            [":info", ":dead", ":turn", ":sharers"].iter().any(|end| key.ends_with(end))
                || self.ask::<i64>(&format!("PTTL {key}")) != -1
        };
        let left = || {
            Vec::from_iter(
                self.ask::<Vec<String>>("KEYS {orders}:workers:*").into_iter().filter(|key| !is_lasting(key)),
            )
        };
        let started = std::time::Instant::now();
        while !left().is_empty() {
            assert!(started.elapsed() < 20 * crate::wait::SECOND, "these keys are left: {:?}", left());
            std::thread::sleep(crate::wait::ms(10));
        }
    }

    #[track_caller]
    pub fn drain(&self, change: impl FnOnce(Options) -> Options) {
        Self::drain_with(self.builder("a", change));
    }

    #[track_caller]
    pub fn drain_with(builder: Builder) {
        let draining = builder.build().unwrap().run_until_drained();
        let limited = async { tokio::time::timeout(60 * crate::wait::SECOND, draining).await };
        threads().block_on(limited).expect("it never drained").unwrap();
    }

    pub fn publisher(&self) -> Publisher {
        block_on(Publisher::connect(self.server.url())).unwrap()
    }

    pub fn admin(&self) -> Admin {
        block_on(Admin::connect(self.server.url())).unwrap()
    }

    /// The group `workers` of `orders`.
    pub fn group(&self) -> GroupAdmin {
        block_on(self.admin().group("orders", "workers")).unwrap()
    }

    pub fn status(&self) -> GroupStatus {
        let groups = block_on(self.admin().status("orders")).unwrap().groups;
        groups.into_iter().find(|group| group.group == "workers").unwrap()
    }

    /// The path of a file that does not exist until it is [opened](Self::open).
    pub fn gate(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn open(&self, name: &str) {
        std::fs::write(self.gate(name), "").unwrap();
    }

    #[track_caller]
    pub fn until_runs(&self, count: usize) {
        until("enough runs have started", || self.journal.run_count() >= count);
    }

    /// Waits until these have succeeded and all is settled. No other may have, and none twice.
    #[track_caller]
    pub fn expect_once(&self, numbers: impl IntoIterator<Item = u64>) {
        let numbers: Vec<_> = numbers.into_iter().collect();
        until("all have succeeded and are settled", || {
            self.journal.successes().len() >= numbers.len() && self.is_settled()
        });
        assert_eq!(self.journal.successes(), numbers);
    }

    #[track_caller]
    pub fn until_line(&self, text: &str) {
        until(text, || self.journal.has(text));
    }
}

impl Deref for Rig {
    type Target = Raw;

    fn deref(&self) -> &Raw {
        &self.raw
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let most = if std::env::var_os("WHOLE_JOURNAL").is_some() { usize::MAX } else { 40 };
            self.journal.lines("").iter().take(most).for_each(|line| eprintln!("{line}"));
            self.journal.runs().iter().take(most).for_each(|run| eprintln!("{run:?}"));
        }
    }
}
