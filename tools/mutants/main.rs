//! Breaks the runtime in small ways, and expects a unit test to fail each time.
//!
//! `mutants <folder to work in> <pattern, or "again"> <server>...` builds the unit tests once, from a copy of the source in
//! which any mutant can be switched on. Each mutant then meets only the tests that reach its code. The run fails if one
//! survives that is not in `survivors.txt`.

mod copy;
mod guards;
mod lua;
mod rust;
mod suite;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::copy::SourceCopy;
use self::suite::Suite;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SOURCE: &str = "stream-runtime/src/";

struct Mutant {
    /// It has no line number, so that the list of survivors outlasts an edit.
    name: String,
    line: usize,
    change: Change,
}

enum Change {
    Rust(rust::Change),
    Lua(lua::Change),
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [folder, pattern, servers @ ..] = &arguments[..] else { anyhow::bail!("run this as ./dev mutants") };
    let (copy, last_survivors) = (SourceCopy::new(Path::new(folder))?, Path::new(folder).join("survivors"));

    let mut mutants = Vec::from_iter(lua::mutants()?.into_iter().chain(rust::mutants()?));
    number_namesakes(&mut mutants);
    let listed = std::fs::read_to_string(Path::new(ROOT).join("tools/mutants/survivors.txt"))?;
    let listed = BTreeSet::from_iter(listed.lines().filter(|line| line.contains(".lua: ") || line.contains(".rs: ")));
    if pattern == "again" {
        let last = std::fs::read_to_string(&last_survivors).context("no run has been made yet")?;
        let chosen = &BTreeSet::from_iter(last.lines()) - &listed;
        mutants.retain(|mutant| chosen.contains(&*mutant.name));
    } else {
        mutants.retain(|mutant| pattern.split(',').any(|part| mutant.name.contains(part)));
    }

    let (program, viable) = copy.build(&mutants)?;
    println!("{} mutants, of which {} compile", mutants.len(), viable.len());
    let survivors = Suite::new(program, servers, &mutants)?.survivors(&viable);
    let survivors = BTreeSet::from_iter(survivors.into_iter().map(|number| &*mutants[number].name));
    println!("{} have survived", survivors.len());
    std::fs::write(last_survivors, String::from_iter(survivors.iter().flat_map(|name| [name, "\n"])))?;

    let caught = mutants.iter().map(|mutant| &*mutant.name).filter(|name| !survivors.contains(name));
    caught.filter(|name| listed.contains(name)).for_each(|name| println!("take this out of survivors.txt: {name}"));
    let unlisted = &survivors - &listed;
    ensure!(unlisted.is_empty(), "give each of these a test, or a reason in survivors.txt: {unlisted:#?}");
    Ok(())
}

fn number_namesakes(mutants: &mut [Mutant]) {
    let mut counts = HashMap::<_, usize>::new();
    for mutant in mutants {
        let count = *counts.entry(mutant.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if count > 1 {
            mutant.name += &format!(" ({count})");
        }
    }
}
