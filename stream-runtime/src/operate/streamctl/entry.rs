//! The headers and fields of an entry, a dead letter or a scheduled message.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use stream_runtime::__private::view::{escaped, headers, is_redacted};
use stream_runtime::Entry;

use crate::output::Output;

pub(crate) fn show(entry: &Entry, out: Output) -> Result<()> {
    for (name, value) in headers(entry) {
        out.line(format_args!("{:12}{}: {}", "header", escaped(name), escaped(value)))?;
    }
    out.line("fields")?;
    entry.fields().try_for_each(|(name, value)| out.line(format_args!("  {:9} {}", escaped(name), escaped(value))))
}

/// Prints one field's value byte for byte, and nothing else.
pub(crate) fn print_raw(entry: &Entry, field: &str) -> Result<()> {
    let names = || Vec::from_iter(entry.fields().take(30).map(|(name, _)| escaped(name))).join(", ");
    let value = entry.get(field).with_context(|| format!("it has no field {field:?}; it has {}", names()))?;
    ensure!(!is_redacted(entry, value), "that value is redacted; add --reveal");
    ensure!(!io::stdout().is_terminal(), "raw bytes can drive a terminal; send them to a file or a pipe");
    Ok(io::stdout().write_all(value).and_then(|()| io::stdout().flush())?)
}
