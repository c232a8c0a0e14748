//! Takes the mutants that cargo-mutants lists, and gives each function one more body for each of its own.
//!
//! cargo-mutants itself builds the crate for each mutant, which would take most of a day.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{Mutant, ROOT, SOURCE};

#[derive(Deserialize)]
struct Listed {
    name: String,
    file: String,
    function: Option<Function>,
    span: Span,
    replacement: String,
}

#[derive(Deserialize)]
struct Function {
    return_type: String,
    span: Span,
}

#[derive(Deserialize)]
struct Span {
    start: Place,
    end: Place,
}

#[derive(Deserialize)]
struct Place {
    line: usize,
    column: usize,
}

impl Span {
    fn bytes_in(&self, text: &str) -> Range<usize> {
        let byte = |Place { line, column }: &Place| {
            let start = text.split_inclusive('\n').take(line - 1).map(str::len).sum::<usize>();
            start + text[start..].chars().take(column - 1).map(char::len_utf8).sum::<usize>()
        };
        byte(&self.start)..byte(&self.end)
    }
}

pub struct Change {
    pub file: String,
    /// Of the changed function's text.
    pub fingerprint: u64,
    /// Of its function, with the braces.
    body: Range<usize>,
    returns_iterator: bool,
    replaced: Range<usize>,
    replacement: String,
}

pub fn mutants() -> Result<Vec<Mutant>> {
    let list = ["mutants", "--package=stream-runtime", "--list", "--json", "--no-shuffle"];
    let output = Command::new("cargo").args(list).current_dir(ROOT).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut mutants = Vec::new();
    for Listed { name, file, function, span, replacement } in serde_json::from_slice::<Vec<_>>(&output.stdout)? {
        // What the compiler works out, such as a constant, cannot be switched while the tests run.
        let Some(function) = function else { continue };
        let text = std::fs::read_to_string(Path::new(ROOT).join(&file))?;
        let whole = function.span.bytes_in(&text);
        let signature = whole.start + text[whole.clone()].find("fn ").context("a function has no signature")?;
        if text[..signature].ends_with("const ") {
            continue;
        }
        // rustfmt ends the line after the brace that opens a body.
        let body = signature + text[signature..whole.end].find("{\n").unwrap_or(0)..whole.end;
        let (returns_iterator, replaced) = (function.return_type.starts_with("-> impl Iterator"), span.bytes_in(&text));
        let changed = (&text[whole.start..replaced.start], &replacement, &text[replaced.end..whole.end]);
        let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one(changed);
        mutants.push(Mutant {
            name: format!("{}: {}", &file[SOURCE.len()..], name.split_once(": ").context("a name has no place")?.1),
            line: span.start.line,
            change: crate::Change::Rust(Change { file, fingerprint, body, returns_iterator, replaced, replacement }),
        });
    }
    Ok(mutants)
}

/// Puts these numbered mutants into their file. Also returns the lines that each has there.
pub fn weave(text: &str, mutants: &[(usize, &Change)]) -> (String, Vec<(usize, RangeInclusive<usize>)>) {
    let mut by_function = BTreeMap::<usize, Vec<_>>::new();
    for &(number, change) in mutants {
        let outermost = mutants.iter().map(|(_, it)| &it.body).filter(|body| body.contains(&change.body.start));
        by_function.entry(outermost.map(|body| body.start).min().unwrap_or(0)).or_default().push((number, change));
    }
    let (mut woven, mut lines, mut copied) = (String::new(), Vec::new(), 0);
    for (start, mutants) in by_function {
        let Some((_, function)) = mutants.iter().find(|(_, it)| it.body.start == start) else { continue };
        let end = function.body.end;
        // The bodies must be of one type.
        let returned = |body: &str| match function.returns_iterator {
            true => format!("crate::mutant::collected({body})"),
            false => body.to_owned(),
        };
        let numbers = Vec::from_iter(mutants.iter().map(|(number, _)| number));
        woven += &format!("{}{{ match crate::mutant::among(&{numbers:?}) {{\n", &text[copied..start]);
        for (number, Change { replaced, replacement, .. }) in &mutants {
            let (first_line, body) =
                (woven.lines().count() + 1, [&text[start..replaced.start], replacement, &text[replaced.end..end]]);
            woven += &format!("{number} => return {},\n", returned(&body.concat()));
            lines.push((*number, first_line..=woven.lines().count()));
        }
        woven += &format!("_ => {{}} }} {} }}", returned(&text[start..end]));
        copied = end;
    }
    (woven + &text[copied..], lines)
}
