//! Runs the unit tests one at a time: first to learn which mutants each one reaches, and then against those.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Change, Mutant, lua};

/// Each of these takes longer than all other tests together.
const TOO_SLOW: [&str; 4] = ["model::", "cron::tests", "a_seed_repeats", "thousands_of_sequences"];
/// Starts the server, and copies its log.
const LOGGING_SERVER: &str = "#!/usr/bin/env bash\nexec \"$SERVER\" \"$@\" > >(exec tee -a \"$REACHED\")\n";

/// One test on one server.
struct Test {
    name: String,
    server: String,
    time: Duration,
    reaches: HashSet<usize>,
    /// Mutants that stand together tend to fail the same test, so the one that has failed last runs first.
    last_caught: AtomicUsize,
}

pub struct Suite<'a> {
    program: PathBuf,
    mutants: &'a [Mutant],
    tests: Vec<Test>,
}

/// Most tests wait for their server, so twice as many run at once as there are cores.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let take_turns = || {
        while let Some(item) = items.get(next.fetch_add(1, Relaxed)) {
            let result = work(item);
            results.lock().unwrap().push(result);
        }
    };
    let threads = 2 * std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(take_turns)));
    results.into_inner().unwrap()
}

impl<'a> Suite<'a> {
    pub fn new(program: PathBuf, servers: &[String], mutants: &'a [Mutant]) -> Result<Self> {
        let list = Command::new(&program).arg("--list").args(TOO_SLOW.map(|it| format!("--skip={it}"))).output()?;
        let (names, folder) = (String::from_utf8(list.stdout)?, tempfile::tempdir()?);
        let names = Vec::from_iter(names.lines().filter_map(|line| line.strip_suffix(": test")));
        let (logging_server, scripts) = (folder.path().join("server"), lua::reporting(mutants)?);
        std::fs::write(&logging_server, LOGGING_SERVER)?;
        std::fs::set_permissions(&logging_server, PermissionsExt::from_mode(0o700))?;

        // Only the scripts can tell one server from another.
        let on_server = |(at, server): (usize, &String)| {
            let names = names.iter().filter(move |name| at == 0 || name.starts_with("store::tests"));
            Vec::from_iter(names.map(|name| (at, (*name).to_owned(), server.clone())))
        };
        let mut runs = in_parallel(&Vec::from_iter(servers.iter().enumerate().flat_map(on_server)), |run| {
            let ((at, name, server), began) = (run, Instant::now());
            let log = folder.path().join(format!("{at}-{}", name.replace(':', "")));
            std::fs::write(&log, "").unwrap();
            let mut command = test_command(&program, name, Duration::from_secs(60));
            command.env("STREAM_RUNTIME_SERVER", &logging_server).env("SERVER", server).env("REACHED", &log);
            (passes(command, &scripts, Duration::from_secs(300)), *at, began.elapsed(), name.clone(), log)
        });
        runs.sort();
        let failed = runs.iter().filter(|(has_passed, ..)| !has_passed);
        let failed = Vec::from_iter(failed.map(|(_, at, _, name, _)| format!("{name} on {}", servers[*at])));
        ensure!(failed.is_empty(), "these fail with no mutant: {failed:#?}");
        let mut tests = Vec::new();
        for (_, at, time, name, log) in runs {
            let log = std::fs::read_to_string(log)?;
            let reaches = log.lines().filter_map(|line| line.split_once("reached ")?.1.parse().ok()).collect();
            tests.push(Test { name, server: servers[at].clone(), time, reaches, last_caught: AtomicUsize::new(0) });
        }
        Ok(Self { program, mutants, tests })
    }

    /// Those of these mutants that no test catches, on any server.
    pub fn survivors(&self, numbers: &[usize]) -> BTreeSet<usize> {
        in_parallel(numbers, |&number| (!self.catches(number)).then_some(number)).into_iter().flatten().collect()
    }

    fn catches(&self, number: usize) -> bool {
        let (Mutant { name, line, change }, mut tests) =
            (&self.mutants[number], Vec::from_iter(self.tests.iter().filter(|test| test.reaches.contains(&number))));
        tests.sort_by_cached_key(|test| {
            (
                test.time.as_secs(),
                test.server != self.tests[0].server,
                std::cmp::Reverse(test.last_caught.load(Relaxed)),
            )
        });
        let scripts = if let Change::Lua(change) = change { vec![change.replacement()] } else { Vec::new() };
        let failed = tests.iter().find(|test| {
            let mut command = test_command(&self.program, &test.name, 2 * test.time + Duration::from_secs(3));
            command.env("STREAM_RUNTIME_SERVER", &test.server).env("MUTANT", number.to_string());
            !passes(command, &scripts, 10 * test.time + Duration::from_secs(20))
        });
        match failed {
            Some(test) => test.last_caught.store(number, Relaxed),
            None => println!("{name}, in line {line}, has survived {} tests", tests.len()),
        }
        failed.is_some()
    }
}

/// A mutant may loop for ever, and fill the memory while it does.
fn test_command(program: &Path, name: &str, most_cpu: Duration) -> Command {
    let (limits, mut command) = (format!("ulimit -t {} && ulimit -d 2000000", most_cpu.as_secs()), Command::new("sh"));
    command.args(["-c", &format!("{limits} && exec \"$@\""), "sh"]).arg(program).args(["--exact", name]);
    command
}

fn passes(mut command: Command, scripts: &[lua::Replacement], timeout: Duration) -> bool {
    // A test that is killed leaves its folders, and its server would live on outside a group.
    let (folder, (sender, status)) = (tempfile::tempdir().unwrap(), mpsc::channel());
    let replacements = folder.path().join("scripts.json");
    std::fs::write(&replacements, serde_json::to_vec(scripts).unwrap()).unwrap();
    command.env("TMPDIR", folder.path()).env("SCRIPTS", replacements).env("RUST_BACKTRACE", "0").process_group(0);
    let mut test = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let group = Pid::from_child(&test);
    std::thread::spawn(move || sender.send(test.wait()));
    let has_passed = matches!(status.recv_timeout(timeout), Ok(Ok(status)) if status.success());
    if !has_passed {
        _ = kill_process_group(group, Signal::KILL);
    }
    has_passed
}
