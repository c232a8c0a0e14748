//! The copy of the source that has the mutants in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{Change, Mutant, ROOT, SOURCE, rust};

/// Each place that sends the text of a script.
const SCRIPT_TEXTS: [(&str, &str); 2] =
    [("store/script/mod.rs", "self.source"), ("store/read/mod.rs", "COUNT_TRIMMED.source")];

pub struct SourceCopy {
    folder: PathBuf,
    /// The original of each file, by its path.
    files: BTreeMap<String, Vec<u8>>,
}

impl SourceCopy {
    pub fn new(folder: &Path) -> Result<Self> {
        let list = ["ls-files", "--cached", "--others", "--exclude-standard"];
        let paths = String::from_utf8(Command::new("git").args(list).current_dir(ROOT).output()?.stdout)?;
        let read = |path: &str| Some((path.to_owned(), std::fs::read(Path::new(ROOT).join(path)).ok()?));
        let mut copy = Self { folder: folder.to_owned(), files: paths.lines().filter_map(read).collect() };

        copy.files.insert(format!("{SOURCE}mutant.rs"), include_bytes!("switch.rs").into());
        copy.files.entry(format!("{SOURCE}lib.rs")).or_default().extend(b"mod mutant;\n");
        for (file, source) in SCRIPT_TEXTS {
            let (path, switched) = (format!("{SOURCE}{file}"), format!("crate::mutant::script({source})"));
            let text = copy.text(&path)?;
            ensure!(text.contains(source), "{file} no longer has `{source}`");
            copy.files.insert(path, text.replace(source, &switched).into());
        }
        Ok(copy)
    }

    fn text(&self, path: &str) -> Result<&str> {
        Ok(std::str::from_utf8(self.files.get(path).with_context(|| format!("there is no {path}"))?)?)
    }

    /// Leaves out the mutants that the compiler refuses. Returns the program of the unit tests, and the numbers of the others.
    pub fn build(&self, mutants: &[Mutant]) -> Result<(PathBuf, Vec<usize>)> {
        // Finding them takes several builds, so they are remembered for as long as their functions stay the same.
        let list = self.folder.join("refused");
        let mut known = std::fs::read_to_string(&list).unwrap_or_default();
        let fingerprint = |number: &usize| match &mutants[*number].change {
            Change::Rust(change) => Some(format!("{:016x}\n", change.fingerprint)),
            Change::Lua(_) => None,
        };
        let is_viable = |number: &usize| fingerprint(number).is_none_or(|it| !known.contains(&it));
        let mut viable = BTreeSet::from_iter((0..mutants.len()).filter(is_viable));
        loop {
            let mut by_file = BTreeMap::<&str, Vec<_>>::new();
            for &number in &viable {
                if let Change::Rust(change) = &mutants[number].change {
                    by_file.entry(&change.file).or_default().push((number, change));
                }
            }
            let mut lines = BTreeMap::new();
            for (path, original) in &self.files {
                let woven = by_file.get(&**path).map(|mutants| anyhow::Ok(rust::weave(self.text(path)?, mutants)));
                let woven = woven.transpose()?;
                self.write(path, woven.as_ref().map_or(original, |(text, _)| text.as_bytes()))?;
                lines.extend(woven.map(|(_, lines)| (&**path, lines)));
            }
            let report = self.compile()?;
            if let Some((_, program)) = report.split_once("Executable unittests src/lib.rs (") {
                return Ok((self.folder.join(program.trim_end().trim_end_matches(')')), Vec::from_iter(viable)));
            }
            let refused = |error: &str| {
                let [path, line, _] = error.splitn(3, ':').collect::<Vec<_>>()[..] else { return None };
                let line = line.parse().ok()?;
                Some(lines.get(path)?.iter().find(|(_, lines)| lines.contains(&line))?.0)
            };
            let errors = Vec::from_iter(report.lines().filter(|line| line.contains("error")));
            let refused = BTreeSet::from_iter(errors.iter().copied().filter_map(refused));
            ensure!(!refused.is_empty(), "the copy does not compile:\n{}", errors.join("\n"));
            viable = &viable - &refused;
            known.extend(refused.iter().filter_map(fingerprint));
            std::fs::write(&list, &known)?;
        }
    }

    /// A file that is left alone is not compiled again.
    fn write(&self, path: &str, content: &[u8]) -> Result<()> {
        let path = self.folder.join("source").join(path);
        if std::fs::read(&path).ok().as_deref() != Some(content) {
            std::fs::create_dir_all(path.parent().context("a file has no folder")?)?;
            std::fs::write(path, content)?;
        }
        Ok(())
    }

    fn compile(&self) -> Result<String> {
        let mut cargo = Command::new("cargo");
        cargo.args(["test", "--locked", "--package=stream-runtime", "--lib", "--no-run", "--message-format=short"]);
        cargo.arg("--features=cron,msgpack,protobuf");
        cargo.env("CARGO_PROFILE_DEV_DEBUG", "0").env("CARGO_TARGET_DIR", self.folder.join("target"));
        Ok(String::from_utf8(cargo.current_dir(self.folder.join("source")).output()?.stderr)?)
    }
}
