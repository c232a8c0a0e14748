//! `status` and `doctor`.

use std::time::Duration;

use anyhow::Result;
use console::{Term, style};
use serde_json::json;
use stream_runtime::__private::readable::{age, escaped};
use stream_runtime::admin::{Admin, Finding, GroupStatus, Severity, StreamStatus};

use crate::output::{self, Output};

async fn fetch(admin: &Admin, stream: Option<&str>) -> Result<(Vec<StreamStatus>, bool), stream_runtime::Error> {
    let spinner = output::progress().with_message("looking");
    spinner.enable_steady_tick(Duration::from_millis(200));
    match stream {
        Some(stream) => Ok((vec![admin.status(stream).await?], false)),
        None => admin.overview().await.map(|overview| (overview.streams, overview.truncated)),
    }
}

/// Gives whether nothing needs attention.
pub(crate) async fn show(admin: &Admin, stream: Option<&str>, out: Output) -> Result<bool> {
    print(fetch(admin, stream).await?, stream.is_some(), out)
}

pub(crate) async fn watch(admin: &Admin, stream: Option<&str>, out: Output) -> Result<bool> {
    loop {
        let fetched = fetch(admin, stream).await;
        if !out.json && Term::stdout().is_term() {
            Term::stdout().clear_screen()?;
        }
        match fetched {
            Ok(status) => _ = print(status, stream.is_some(), out)?,
            Err(error @ stream_runtime::Error::Redis { .. }) => output::aside(&format!("{error}; trying again")),
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

fn print((streams, truncated): (Vec<StreamStatus>, bool), in_detail: bool, out: Output) -> Result<bool> {
    let findings =
        |stream: &StreamStatus| Vec::from_iter(stream.groups.iter().flat_map(|group| group.findings.clone()));
    let is_well = streams.iter().all(|stream| is_well(&findings(stream)));
    if out.json {
        return out.json(&json!({ "streams": streams, "truncated": truncated })).map(|()| is_well);
    }
    for (at, stream) in streams.iter().enumerate() {
        let (gap, name) = (if at == 0 { "" } else { "\n" }, style(escaped(&stream.stream)).bold());
        out.line(format_args!(
            "{gap}{name}: length {}{}",
            stream.length,
            if stream.groups.is_empty() { ", no group" } else { "" }
        ))?;
        let headings =
            ["GROUP", "#LAG", "#PENDING", "#WAITING", "#DEAD", "OLDEST UNREAD", "OLDEST PENDING", "CONSUMERS"];
        out.table(headings, stream.groups.iter().map(row))?;
        if in_detail {
            details(stream, out)?;
        }
        print_findings(&findings(stream), out)?;
    }
    match (streams.is_empty(), truncated) {
        (true, _) => out.line("There is no stream.")?,
        (_, true) => out.line("\nThere are more streams; name one to see it.")?,
        _ => {}
    }
    Ok(is_well)
}

fn row(group: &GroupStatus) -> [String; 8] {
    [
        format!(
            "{}{}{}",
            group.group,
            if group.cursor.is_some() { " (cursor)" } else { "" },
            if group.paused { " (paused)" } else { "" }
        ),
        format!("{}{}", if group.lag_at_least { "at least " } else { "" }, group.lag),
        group.pending.to_string(),
        group.waiting.to_string(),
        group.dead.to_string(),
        age(group.oldest_unread),
        age(group.oldest_pending),
        format!(
            "{} of {} live",
            group.consumers.iter().filter(|consumer| consumer.live).count(),
            group.consumers.len()
        ),
    ]
}

fn details(stream: &StreamStatus, out: Output) -> Result<()> {
    let consumers = stream.groups.iter().flat_map(|group| group.consumers.iter().map(move |it| (&group.group, it)));
    let rows: Vec<_> = consumers
        .map(|(group, it)| {
            let state = if it.live { "live" } else { "silent" };
            [it.name.clone(), group.clone(), it.pending.to_string(), age(it.idle), state.to_owned()]
        })
        .collect();
    if !rows.is_empty() {
        out.line("")?;
    }
    out.table(["CONSUMER", "GROUP", "#PENDING", "LAST HEARD", "STATE"], rows)?;
    for group in stream.groups.iter().filter(|group| !group.partitions.is_empty()) {
        let rows = group.partitions.iter().map(|it| {
            let [partition, lag, pending, waiting] =
                [it.partition.into(), it.lag, it.pending, it.waiting].map(|count| count.to_string());
            [group.group.clone(), partition, lag, pending, waiting, it.owner.clone().unwrap_or("-".to_owned())]
        });
        out.line("")?;
        out.table(["GROUP", "#PARTITION", "#LAG", "#PENDING", "#WAITING", "OWNER"], rows)?;
    }
    for (name, cursor) in stream.groups.iter().filter_map(|it| Some((escaped(&it.group), it.cursor.as_ref()?))) {
        out.line(format_args!(
            "cursor {name} {} {}",
            if cursor.halted { "has halted at" } else { "is at" },
            cursor.position
        ))?;
        cursor.gaps.iter().try_for_each(|gap| out.line(format_args!("  gap: {gap}")))?;
    }
    Ok(())
}

fn is_well(findings: &[Finding]) -> bool {
    findings.iter().all(|finding| finding.severity == Severity::Unknown)
}

fn print_findings(findings: &[Finding], out: Output) -> Result<()> {
    findings.iter().try_for_each(|Finding { severity, subject, problem, fix, .. }| {
        let label = match severity {
            Severity::Danger => style("danger").red().bold(),
            Severity::Warning => style("warning").yellow().bold(),
            Severity::Notice => style("notice").cyan(),
            _ => style("unknown").dim(),
        };
        out.line(format_args!("{label}: {}: {}\n  fix: {fix}", escaped(subject), escaped(problem)))
    })
}

pub(crate) async fn doctor(admin: &Admin, out: Output) -> Result<bool> {
    let findings = admin.doctor().await?;
    if out.json || findings.is_empty() {
        out.either(&json!({ "findings": findings }), "Nothing endangers entries.")?;
    } else {
        print_findings(&findings, out)?;
    }
    Ok(is_well(&findings))
}
