//! How a page shows a finding. Nothing here does I/O.

use super::query::encode;
use crate::admin::{Finding, Severity};

pub(super) fn severity(finding: &Finding) -> &'static str {
    match finding.severity {
        Severity::Danger => "danger",
        Severity::Warning => "warning",
        Severity::Notice => "notice",
        Severity::Unknown => "unknown",
        Severity::Info => "info",
    }
}

/// The page on which to act on a finding.
pub(super) fn link_of(finding: &Finding) -> Option<String> {
    let stream = ("stream", finding.stream.as_deref()?);
    let Some(group) = &finding.group else { return Some(format!("stream?{}", encode([stream]))) };
    let page = match finding.kind {
        "dead_letters" => "dead",
        "many_waiting" | "failing" | "long_run" => "pending",
        _ => "group",
    };
    Some(format!("{page}?{}", encode([stream, ("group", group)])))
}

/// A finding's fix, with the page's own buttons in place of commands.
pub(super) fn cure(finding: &Finding, is_read_only: &bool) -> String {
    const LINKS: [(&str, &str); 2] = [
        ("with `streamctl pending`", "among its pending entries"),
        ("with `streamctl dead list`", "among its dead letters"),
    ];
    const BUTTONS: [(&str, &str); 6] = [
        ("run `streamctl resume`", "press Resume"),
        ("on `streamctl resume`", "if you press Resume"),
        ("`streamctl pause`", "the button Pause"),
        ("`streamctl cancel`", "the button Cancel on its page"),
        ("run `streamctl clear-losses`", "press Clear losses"),
        ("run `streamctl cron remove`", "press Remove the cron"),
    ];
    let offered = LINKS.iter().chain(if *is_read_only { &[][..] } else { &BUTTONS });
    offered.fold(finding.fix.to_owned(), |fix, (command, button)| fix.replace(command, button))
}
