//! Goes into the copy of the runtime, where it switches on the mutant that the environment names.

use std::collections::HashSet;
use std::io::Write;
use std::sync::{LazyLock, Mutex};

/// Takes the mutants of a function, and returns the one that is switched on.
pub(crate) fn among(numbers: &[usize]) -> usize {
    static ON: LazyLock<Option<usize>> = LazyLock::new(|| std::env::var("MUTANT").ok()?.parse().ok());
    ON.unwrap_or_else(|| {
        report(numbers);
        usize::MAX
    })
}

fn report(numbers: &[usize]) {
    static REPORTED: LazyLock<Mutex<HashSet<usize>>> = LazyLock::new(Mutex::default);
    if REPORTED.lock().unwrap().insert(numbers[0]) {
        let lines = String::from_iter(numbers.iter().map(|number| format!("reached {number}\n")));
        let log = std::fs::File::options().append(true).open(std::env::var("REACHED").unwrap());
        log.unwrap().write_all(lines.as_bytes()).unwrap();
    }
}

pub(crate) fn collected<T>(items: impl Iterator<Item = T>) -> std::vec::IntoIter<T> {
    Vec::from_iter(items).into_iter()
}

pub(crate) fn script(source: &str) -> &'static str {
    static REPLACEMENTS: LazyLock<Vec<(String, String)>> =
        LazyLock::new(|| serde_json::from_slice(&std::fs::read(std::env::var("SCRIPTS").unwrap()).unwrap()).unwrap());
    // Searching for each file would take most of a test's time.
    let lines = HashSet::<_>::from_iter(source.lines());
    let likely = REPLACEMENTS.iter().filter(|(from, _)| from.lines().next().is_some_and(|line| lines.contains(line)));
    likely.fold(source.to_owned(), |source, (from, to)| source.replacen(from, to, 1)).leak()
}
