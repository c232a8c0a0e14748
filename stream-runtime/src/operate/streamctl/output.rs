//! Everything that is printed goes through here, so that stored text stays text and a closed pipe is an error.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table};
use console::Term;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use stream_runtime::__private::view::{escaped, is_unsafe, safe_json};
use stream_runtime::admin::Pages;

type Fact = (&'static str, String);

#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
    /// `None` in a pipe, where nothing is wrapped.
    width: Option<u16>,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        let given = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        Self { json, width: given.or_else(|| Term::stdout().size_checked().map(|(_, columns)| columns)) }
    }

    pub(crate) fn limit(self, given: Option<usize>) -> usize {
        given.unwrap_or(if self.json { usize::MAX } else { 100 })
    }

    /// For text that is ours, or already escaped.
    pub(crate) fn line(self, text: impl Display) -> Result<()> {
        Ok(writeln!(io::stdout(), "{text}")?)
    }

    pub(crate) fn json(self, value: &impl Serialize) -> Result<()> {
        self.line(safe_json(value)?)
    }

    pub(crate) fn json_or_text(self, value: &impl Serialize, sentence: impl Display) -> Result<()> {
        if self.json { self.json(value) } else { self.line(sentence) }
    }

    /// Prints nothing if there is no row. A heading that starts with `#` is of a column of numbers.
    pub(crate) fn table<const N: usize>(
        self,
        headings: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Result<()> {
        self.print_table(&headings, rows.into_iter().map(Vec::from))
    }

    fn print_table(self, headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Result<()> {
        let mut table = Table::new();
        table
            .load_style(comfy_table::presets::NOTHING)
            .set_header(headings.iter().map(|heading| heading.trim_start_matches('#')));
        table.add_rows(rows.map(|row| row.into_iter().map(escaped)));
        if let Some(width) = self.width {
            table.set_width(width).set_content_arrangement(ContentArrangement::Dynamic);
        }
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, 1));
            if heading.starts_with('#') {
                column.set_cell_alignment(CellAlignment::Right);
            }
            // These are never wrapped, since people copy them.
            if heading.starts_with('#') || ["ID", "KEY"].contains(heading) {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        if table.is_empty() { Ok(()) } else { self.line(table.trim_fmt()) }
    }

    /// A table of entries, with a column for their partitions if they have any.
    pub(crate) fn entries<const N: usize>(
        self,
        headings: [&str; N],
        rows: Vec<(Option<u32>, [String; N])>,
    ) -> Result<()> {
        let heading = rows.iter().any(|(partition, _)| partition.is_some()).then_some("#PARTITION");
        let row = |(partition, cells): (Option<u32>, [String; N])| {
            partition.map(|it| it.to_string()).into_iter().chain(cells).collect()
        };
        self.print_table(&Vec::from_iter(heading.into_iter().chain(headings)), rows.into_iter().map(row))
    }

    /// Prints up to `limit` items in constant memory, by `show` or as the array `name` of a JSON object that the caller
    /// closes. Returns how many it printed, and whether there are more.
    pub(crate) async fn list<T, J: Serialize>(
        self,
        (name, mut pages, limit): (&str, Pages<T>, usize),
        as_json: impl Fn(T) -> J,
        show: impl Fn(Vec<T>) -> Result<()>,
    ) -> Result<(usize, bool)> {
        let (mut count, mut more, mut rows, spinner) = (0, false, Vec::new(), progress());
        if self.json {
            write!(io::stdout(), "{{\"{name}\":[")?;
        }
        while !more && let Some(mut page) = pages.next_page().await? {
            more = page.len() > limit - count;
            page.truncate(limit - count);
            spinner.set_message("searching");
            for item in page {
                if self.json {
                    spinner.finish_and_clear();
                    write!(io::stdout(), "{}{}", if count == 0 { "" } else { ",\n" }, safe_json(&as_json(item))?)?;
                } else {
                    rows.push(item);
                }
                count += 1;
            }
            if rows.len() >= 500 {
                spinner.suspend(|| show(std::mem::take(&mut rows)))?;
            }
        }
        spinner.finish_and_clear();
        if self.json {
            write!(io::stdout(), "],\"truncated\":{more}")?
        } else {
            show(rows)?
        }
        Ok((count, more))
    }

    /// Prints each name with its value, and the partition if there is one.
    pub(crate) fn facts(self, facts: impl IntoIterator<Item = Fact>, partition: Option<u32>) -> Result<()> {
        let mut facts = facts.into_iter().chain(partition.map(|partition| ("partition", partition.to_string())));
        facts.try_for_each(|(name, value)| self.line(format_args!("{name:12}{}", escaped(value))))
    }
}

/// Prints a note that is not part of the report.
pub(crate) fn print_note(text: &str) {
    _ = writeln!(io::stderr(), "{}", text.replace(is_unsafe, "\u{fffd}"));
}

/// Reads the answer to a question. Ctrl-C is a no.
pub(crate) async fn is_answer_yes() -> Result<bool> {
    let (answer, answered) = tokio::sync::oneshot::channel();
    // A thread of the runtime's own would keep the program alive until a line comes.
    std::thread::spawn(move || answer.send(io::stdin().lines().next().transpose()));
    let line = tokio::select! {
        line = answered => line??,
        _ = tokio::signal::ctrl_c() => None,
    };
    Ok(["y", "yes"].contains(&line.unwrap_or_default().trim().to_lowercase().as_str()))
}

/// Shown only on a terminal.
pub(crate) fn progress() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear)
}
