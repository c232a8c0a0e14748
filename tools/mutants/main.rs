//! Makes each guard of the Lua scripts true and then false, and expects a test of `store/` to fail.
//!
//! `mutants <unit test program> <server>...` edits the scripts inside a copy of that program, which spares a build for each.
//! A mutant survives only if it does on every server. It fails unless the survivors are those in `lua-survivors.txt`.

mod guards;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use stream_runtime_suite::wait::until;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/stream-runtime/src/store/lua");
const TESTS: &str = "store::tests";

fn main() -> Result<()> {
    let (arguments, folder) = (Vec::from_iter(std::env::args()), tempfile::tempdir()?);
    ensure!(arguments.len() > 2, "run this as ./dev mutants");
    let (program, servers) = (folder.path().join("tests"), &arguments[2..]);
    std::fs::copy(&arguments[1], &program)?;
    // Guards that stand together tend to fail tests that stand together, so the module that failed last runs first.
    let mut likely_module = TESTS.to_owned();
    let mut passes = || {
        let first = (likely_module != TESTS).then_some((&*likely_module, &servers[0]));
        let mut runs = first.into_iter().chain(servers.iter().map(|server| (TESTS, server)));
        let failed = runs.find_map(|(filter, server)| failing_module(&program, filter, server));
        failed.map(|module| likely_module = module).is_none()
    };
    ensure!(passes(), "the tests fail with no mutation");
    let text = String::from_utf8(std::fs::read(&program)?.iter().map(|byte| byte & 0x7f).collect())?;

    let (mut count, mut survivors) = (0, BTreeSet::new());
    let folders = std::fs::read_dir(SCRIPTS)?.flatten().flat_map(|folder| std::fs::read_dir(folder.path()));
    for path in BTreeSet::from_iter(folders.flatten().flatten().map(|file| file.path())) {
        let (script, name) = (std::fs::read_to_string(&path)?, path.strip_prefix(SCRIPTS)?.display());
        let (copies, guards) = (Vec::from_iter(text.match_indices(&script)), guards::guards(&script));
        ensure!(guards.is_empty() || !copies.is_empty(), "{name} is not in the program");
        for (guard, (value, word)) in guards.iter().flat_map(|it| [("1", "true"), ("nil", "false")].map(|to| (it, to)))
        {
            let write = |code: &str| {
                // It cannot be opened until the last process that was killed is gone.
                let open = || File::options().write(true).open(&program);
                until("the program can be changed", || open().is_ok());
                let file = open()?;
                copies.iter().try_for_each(|(at, _)| file.write_all_at(code.as_bytes(), (at + guard.start) as u64))
            };
            write(&format!("{value:0$}", guard.len()))?;
            if passes() {
                let survivor = format!("{name}: `{}` {word}", &script[guard.clone()]);
                println!("survived: {survivor}");
                survivors.insert(survivor);
            }
            write(&script[guard.clone()])?;
            count += 1;
        }
    }
    println!("{count} mutants, {} survivors", survivors.len());
    let listed =
        include_str!("lua-survivors.txt").lines().filter(|line| line.contains(".lua:")).map(str::to_owned).collect();
    let unexpected = Vec::from_iter(survivors.symmetric_difference(&listed));
    ensure!(unexpected.is_empty(), "give each a test, or bring lua-survivors.txt up to date: {unexpected:#?}");
    Ok(())
}

/// Stops at the first failure. A script that loops for ever is one too. The models are left out, since they take far
/// longer than all other tests together.
fn failing_module(program: &Path, filter: &str, server: &str) -> Option<String> {
    let mut command = Command::new(program);
    command.args([filter, "--skip", "model::", "--test-threads=4"]).env("STREAM_RUNTIME_SERVER", server);
    // Killed tests leave their folders, and their servers would live on outside the group.
    let folder = tempfile::tempdir().unwrap();
    let mut tests = command
        .env("TMPDIR", folder.path())
        .process_group(0)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (lines, (sender, verdict)) = (BufReader::new(tests.stdout.take().unwrap()).lines(), mpsc::channel());
    let is_final = |line: &String| line.contains("FAILED") || line.starts_with("test result");
    std::thread::spawn(move || sender.send(lines.map_while(Result::ok).find(is_final)));
    let verdict = verdict.recv_timeout(Duration::from_secs(60)).ok().flatten().unwrap_or_default();
    _ = (kill_process_group(Pid::from_child(&tests), Signal::KILL), tests.wait());
    let module = verdict.strip_prefix("test ").and_then(|name| name.rsplit_once("::")).map(|(module, _)| module);
    (!verdict.starts_with("test result: ok")).then(|| module.unwrap_or(TESTS).to_owned())
}
