//! `dead list`, `show`, `export`, `replay` and `purge`.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use serde_json::json;
use stream_runtime::__private::view::{age, escaped, letter_json, reason, shortened};
use stream_runtime::admin::{Filter, GroupAdmin, Letter, Progress, Removal};

use crate::arguments::Dead;
use crate::entry;
use crate::output::{self, Output};

pub(crate) async fn run(group: &GroupAdmin, command: &Dead, out: Output) -> Result<bool> {
    let choice = command.choice();
    let chosen = || choice.filter().context("choose dead letters by id, by a filter such as --error, or with --all");
    let found = match *command {
        Dead::List { by_error: true, .. } => by_error(group, &chosen().unwrap_or(Filter::all()), out).await?,
        Dead::List { limit, .. } => {
            let limit = out.limit(limit.or(choice.all.then_some(usize::MAX)));
            let headings = ["ID", "DIED", "REASON", "ERROR"];
            let table = |letters: Vec<Letter>| {
                out.entries(headings, letters.iter().map(|it| (it.partition, row(it))).collect())
            };
            list(group, &chosen().unwrap_or(Filter::all()), limit, table, out).await?
        }
        Dead::Show { raw: Some(ref field), .. } => return print_raw(group, &chosen()?, field).await.map(|()| true),
        Dead::Export { .. } => export(group, &chosen()?, out).await?,
        Dead::Show { .. } => {
            let show = |letters: Vec<_>| letters.iter().try_for_each(|letter| show(letter, out));
            list(group, &chosen()?, usize::MAX, show, out).await?
        }
        Dead::Replay { dry_run, force, .. } | Dead::Purge { dry_run, force, .. } => {
            let filter = if force { chosen()?.force() } else { chosen()? };
            let verb = if matches!(command, Dead::Replay { .. }) { "replayed" } else { "purged" };
            let removal = match command {
                _ if dry_run => group.begin_dry_run(&filter).await?,
                Dead::Replay { .. } => {
                    crate::repair::warn_if_foreign(group);
                    group.begin_replay(&filter).await?
                }
                Dead::Purge { yes: true, .. } => group.begin_purge(&filter).await?,
                _ => group.begin_purge(&ask_before_purge(group, filter).await?).await?,
            };
            let removal =
                finish(removal.corrected(command.correction()), if dry_run { "counted" } else { verb }).await?;
            report(verb, &removal, dry_run, out)?;
            match removal.progress() {
                Progress { spared: 0, removed, .. } => removed,
                _ => return Ok(false),
            }
        }
    };
    let missing = (choice.ids.iter().collect::<std::collections::BTreeSet<_>>().len() as u64).saturating_sub(found);
    if missing > 0 {
        output::print_note(&format!(
            "ids with no such dead letter: {missing}; give original ids, as `dead list` shows them"
        ));
    }
    Ok(missing == 0)
}

fn progress() -> impl FnMut(Progress) {
    let spinner = output::progress();
    move |Progress { seen, total, .. }| spinner.set_message(format!("{seen} of {total} dead letters"))
}

/// Returns the filter for the letters that the operator has agreed to.
async fn ask_before_purge(group: &GroupAdmin, filter: Filter) -> Result<Filter> {
    let (counted, found) = (std::time::Instant::now(), group.count_dead_letters(&filter, progress()).await?);
    if found > 0 {
        write!(io::stderr(), "Dead letters to delete for good: {found}. Go on? [y/N] ")?;
        ensure!(output::is_answer_yes().await?, "nothing was purged; answer y, or pass --yes");
    }
    // What died while the question was open has not been agreed to.
    Ok(filter.older_than(counted.elapsed()))
}

/// An error or Ctrl-C ends it between two steps, with the count so far.
async fn finish(mut removal: Removal, verb: &str) -> Result<Removal> {
    let (mut show, mut interrupted) = (progress(), std::pin::pin!(tokio::signal::ctrl_c()));
    loop {
        let so_far = format!("dead letters {verb} so far: {}; run it again for the rest", removal.progress().removed);
        ensure!(interrupted.as_mut().now_or_never().is_none(), "stopped; {so_far}");
        show(removal.progress());
        if !removal.step().await.context(so_far)? {
            return Ok(removal);
        }
    }
}

async fn print_raw(group: &GroupAdmin, filter: &Filter, field: &str) -> Result<()> {
    let mut pages = group.dead_letters(filter);
    loop {
        if let Some(first) = pages.next_page().await?.context("there is no such dead letter")?.first() {
            return entry::print_raw(&first.letter.entry, field);
        }
    }
}

async fn export(group: &GroupAdmin, filter: &Filter, out: Output) -> Result<u64> {
    let (mut pages, mut count) = (group.dead_letters(filter), 0);
    while let Some(letters) = pages.next_page().await? {
        letters.iter().try_for_each(|letter| out.json(&letter_json(letter)))?;
        count += letters.len() as u64;
    }
    Ok(count)
}

fn report(verb: &str, removal: &Removal, dry_run: bool, out: Output) -> Result<()> {
    let (Progress { removed, spared, .. }, held_by) = (removal.progress(), Vec::from_iter(removal.held_by()));
    let mut json = json!({ verb: removed, "dry_run": dry_run });
    let mut text = format!("Dead letters {}{verb}: {removed}.", if dry_run { "that would be " } else { "" });
    if spared > 0 {
        (json["spared"], json["held_by"]) = (json!(spared), json!(held_by));
        let readers = escaped(held_by.join(", "));
        text += &format!("\nDead letters spared: {spared}. Still to be handled by: {readers}. --force takes them too.");
    }
    out.json_or_text(&json, text)
}

async fn by_error(group: &GroupAdmin, filter: &Filter, out: Output) -> Result<u64> {
    let errors = group.dead_errors(filter, progress()).await?;
    if out.json || errors.is_empty() {
        out.json_or_text(&json!({ "errors": errors }), "There is no such dead letter.")?;
    } else {
        let rows =
            errors.iter().map(|it| [it.count.to_string(), shortened(it.error.as_deref().unwrap_or("(all others)"))]);
        out.table(["#COUNT", "ERROR"], rows)?;
    }
    Ok(errors.iter().map(|error| error.count).sum())
}

async fn list(
    group: &GroupAdmin,
    filter: &Filter,
    limit: usize,
    show: impl Fn(Vec<Letter>) -> Result<()>,
    out: Output,
) -> Result<u64> {
    let (count, more) =
        out.list(("letters", group.dead_letters(filter), limit), |letter| letter_json(&letter), show).await?;
    match (count, more) {
        _ if out.json => out.line("}")?,
        (_, true) => out.line("There are more; see them with --all, or count them with --by-error.")?,
        (0, _) => out.line("There is no such dead letter.")?,
        _ => {}
    }
    Ok(if more { u64::MAX } else { count as u64 })
}

fn row(it: &Letter) -> [String; 4] {
    [
        it.letter.entry.id().to_string(),
        format!("{} ago", age(it.age)),
        reason(it).to_owned(),
        shortened(&it.letter.error),
    ]
}

fn show(it @ Letter { letter, .. }: &Letter, out: Output) -> Result<()> {
    let header = [
        ("id", letter.entry.id().to_string()),
        ("died", format!("{} ago, in {}", age(it.age), letter.handler)),
        ("reason", reason(it).to_owned()),
        ("error", letter.error.clone()),
        ("key", letter.key.clone()),
        ("deliveries", letter.deliveries.to_string()),
    ];
    out.facts(header, it.partition)?;
    entry::show(&letter.entry, out)?;
    out.line("")
}
