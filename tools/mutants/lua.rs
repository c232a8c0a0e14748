//! Makes each guard of the scripts true, and then false.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::guards::guards;
use crate::{Mutant, ROOT, SOURCE};

const PRELUDE: &str = "lib/prelude.lua";
/// Writes a guard's number to the server's log, once in each call.
const REACHED: &str = "local mutant_seen = setmetatable({}, { __index = function(seen, number)
  redis.log(redis.LOG_WARNING, 'reached ' .. number)
  seen[number] = true
  return true
end })
";

pub struct Change {
    script: Arc<str>,
    guard: Range<usize>,
    value: &'static str,
}

/// The text of a file, and what is to take its place in every script that has it.
pub type Replacement = (String, String);

impl Change {
    pub fn replacement(&self) -> Replacement {
        let mut changed = self.script.to_string();
        changed.replace_range(self.guard.clone(), self.value);
        (self.script.to_string(), changed)
    }
}

fn read(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(Path::new(ROOT).join(SOURCE).join("store/lua").join(name))?)
}

pub fn mutants() -> Result<Vec<Mutant>> {
    let (scripts, mut mutants) = (Path::new(ROOT).join(SOURCE).join("store/lua"), Vec::new());
    let folders = std::fs::read_dir(&scripts)?.flatten().flat_map(|folder| std::fs::read_dir(folder.path()));
    for path in BTreeSet::from_iter(folders.flatten().flatten().map(|file| file.path())) {
        let file = path.strip_prefix(&scripts)?.display().to_string();
        let script = Arc::<str>::from(read(&file)?);
        for guard in guards(&script) {
            for (value, word) in [("1", "true"), ("nil", "false")] {
                mutants.push(Mutant {
                    name: format!("{file}: `{}` {word}", &script[guard.clone()]),
                    line: script[..guard.end].lines().count(),
                    change: crate::Change::Lua(Change { script: Arc::clone(&script), guard: guard.clone(), value }),
                });
            }
        }
    }
    Ok(mutants)
}

/// Makes the scripts say which of these mutants they reach.
pub fn reporting(mutants: &[Mutant]) -> Result<Vec<Replacement>> {
    let mut scripts = BTreeMap::<&str, String>::new();
    // From the end, so that the places of the others stay right.
    for (number, mutant) in mutants.iter().enumerate().rev() {
        if let crate::Change::Lua(Change { script, guard, .. }) = &mutant.change {
            let changed = scripts.entry(script).or_insert_with(|| script.to_string());
            changed.insert_str(guard.start, &format!("mutant_seen[{number}] and "));
        }
    }
    let prelude = read(PRELUDE)?;
    let first = (prelude.clone(), format!("{REACHED}{prelude}"));
    Ok([first].into_iter().chain(scripts.into_iter().map(|(script, changed)| (script.to_owned(), changed))).collect())
}
