//! The public names that are no Rust items.

use std::collections::BTreeSet;
use std::process::Command;

use crate::{root, sources};

/// The part of a file from one text up to the next empty line.
fn paragraph(file: &str, start: &str) -> String {
    let text = std::fs::read_to_string(root().join(file)).unwrap();
    text.split_once(start).expect(start).1.split("\n\n").next().unwrap().to_owned()
}

/// What stands between each `start` and the next quote.
fn quoted<'a>(text: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).filter_map(|rest| rest.split('"').next())
}

pub fn features() -> Vec<String> {
    let table = paragraph("stream-runtime/Cargo.toml", "[features]\n");
    table.lines().filter_map(|line| Some(line.split_once(" = ")?.0.to_owned())).collect()
}

pub fn options() -> Vec<String> {
    let of = |(attribute, table)| {
        let table = paragraph("stream-macros/src/options.rs", table);
        Vec::from_iter(quoted(&table, "    (\"").map(|option| format!("#[{attribute}({option})]")))
    };
    [("stream_handler", "const STREAM_OPTIONS"), ("channel_handler", "const CHANNEL_OPTIONS")].map(of).concat()
}

pub fn metrics() -> Vec<String> {
    let files = [sources("report"), sources("sql/relay.rs")].concat();
    let names = BTreeSet::from_iter(files.iter().flat_map(|(_, text)| quoted(text, "\"stream_runtime_")));
    names.into_iter().map(|name| format!("stream_runtime_{name}")).collect()
}

pub fn routes() -> Vec<String> {
    quoted(&sources("operate/dashboard/mod.rs")[0].1, ".route(\"").map(str::to_owned).collect()
}

/// A command's usage and flags, and then those of the commands below it.
pub fn commands(line: &str) -> Vec<String> {
    let program = std::path::Path::new(env!("CARGO_BIN_EXE_worker")).with_file_name("streamctl");
    let help =
        Command::new(program).args(line.split(' ').skip(1)).arg("-h").output().expect("./dev test builds streamctl");
    let (help, is_top) = (String::from_utf8(help.stdout).unwrap(), line == "streamctl");
    let section = |title| help.split_once(title).and_then(|(_, rest)| rest.split("\n\n").next()).unwrap_or_default();
    let mut lines = vec![section("Usage: ").to_owned()];
    for row in section("\nOptions:\n").lines().chain(section("\nConnection:\n").lines().filter(|_| is_top)) {
        let flag = row.trim().split("  ").next().filter(|flag| flag.starts_with('-') && !flag.contains("--help"));
        let variable = row.split_once("[env: ").map(|(_, rest)| format!(" ${}", rest.split(']').next().unwrap()));
        lines.extend(
            flag.filter(|flag| is_top || *flag != "--json")
                .map(|flag| format!("    {flag}{}", variable.unwrap_or_default())),
        );
    }
    let below = section("\nCommands:\n").lines().filter_map(|row| row.split_whitespace().next());
    lines.extend(below.filter(|name| *name != "help").flat_map(|name| commands(&format!("{line} {name}"))));
    lines
}
