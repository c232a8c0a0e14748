//! `retry`, `cancel`, `pause`, `resume`, `cursor` and `trim`.

use anyhow::Result;
use serde_json::json;
use stream_runtime::__private::view::{escaped, obstacle};
use stream_runtime::admin::{Admin, Cancelled, GroupAdmin, Retention, Retried};
use stream_runtime::{EntryId, Error};

use crate::arguments::{Cursor, Group, Trim};
use crate::output::{self, Output};

pub(crate) fn warn_if_foreign(group: &GroupAdmin) {
    if !group.has_had_a_worker() {
        output::print_note(
            "note: no stream-runtime worker has used this group yet, and other programs will not act on this",
        );
    }
}

pub(crate) async fn note_obstacle(admin: &Admin, of: &Group) {
    obstacle(admin, &of.stream, &of.group).await.inspect(|obstacle| output::print_note(&format!("note: {obstacle}")));
}

pub(crate) async fn retry(group: &GroupAdmin, ids: &[EntryId], force: bool, out: Output) -> Result<bool> {
    let (mut outcomes, mut sentences, mut all_due) = (Vec::new(), Vec::new(), true);
    for id in ids {
        let outcome = match group.retry(*id, force).await {
            Err(ref error @ Error::Ambiguous { ref partitions, .. }) => {
                all_due = false;
                outcomes.push(json!({ "id": id, "outcome": "ambiguous", "partitions": partitions }));
                sentences.push(error.to_string());
                continue;
            }
            outcome => outcome?,
        };
        all_due &= outcome == Retried::Due;
        outcomes.push(json!({ "id": id, "outcome": outcome }));
        sentences.push(format!("{id} {outcome}"));
    }
    out.json_or_text(&json!({ "entries": outcomes }), sentences.join("\n")).map(|()| all_due)
}

pub(crate) async fn cancel(group: &GroupAdmin, ids: &[EntryId], out: Output) -> Result<bool> {
    warn_if_foreign(group);
    let mut outcomes = Vec::new();
    for id in ids {
        outcomes.push((id, group.cancel(*id).await?));
    }
    let json = Vec::from_iter(outcomes.iter().map(|(id, outcome)| json!({ "id": id, "outcome": outcome })));
    let sentences = Vec::from_iter(outcomes.iter().map(|(id, outcome)| format!("{id} {outcome}")));
    out.json_or_text(&json!({ "entries": json }), sentences.join("\n"))?;
    Ok(outcomes.iter().all(|(_, outcome)| *outcome != Cancelled::NotPending))
}

pub(crate) async fn set_paused(group: &GroupAdmin, paused: bool, out: Output) -> Result<bool> {
    warn_if_foreign(group);
    if paused {
        group.pause().await?
    } else {
        group.resume().await?
    }
    let sentence = if paused {
        "Paused. Running work finishes, and nothing more starts until `streamctl resume`."
    } else {
        "Resumed."
    };
    out.json_or_text(&json!({ "paused": paused }), sentence).map(|()| true)
}

pub(crate) async fn trim(admin: &Admin, Trim { stream, max_age, max_length, dead }: Trim, out: Output) -> Result<bool> {
    let window = max_age.into_iter().fold(Retention::new(), Retention::max_age);
    let window = max_length.into_iter().fold(window, Retention::max_length);
    let spinner = output::progress().with_message("trimming");
    spinner.enable_steady_tick(std::time::Duration::from_millis(200));
    let trimmed = match dead {
        Some(group) => admin.group(&stream, &group).await?.trim_dead_letters(window).await?,
        None => admin.trim(&stream, window).await?,
    };
    drop(spinner);
    let held =
        trimmed.held_by.as_ref().map(|name| format!(" The next is kept, since {} still needs it.", escaped(name)));
    out.json_or_text(&trimmed, format_args!("Entries removed: {}.{}", trimmed.removed, held.unwrap_or_default()))
        .map(|()| true)
}

pub(crate) async fn cursor(admin: &Admin, command: Cursor, out: Output) -> Result<bool> {
    let (done, sentence) = match command {
        Cursor::Reset { stream, cursor, to } => {
            (admin.reset_cursor(&stream, &cursor, to).await, "The cursor is reset.")
        }
        Cursor::ClearGaps { stream, cursor } => (admin.clear_gaps(&stream, &cursor).await, "Its gaps are forgotten."),
        Cursor::Remove { stream, cursor } => (admin.remove_cursor(&stream, &cursor).await, "The cursor is removed."),
    };
    done?;
    out.json_or_text(&json!({ "done": true }), sentence).map(|()| true)
}
