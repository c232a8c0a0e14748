//! What all pages share: the banners around them, and the page for a problem.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};

use super::Dashboard;
use super::banners::Banners;
use super::query::Query;
use super::watcher::Snapshot;
use crate::Error;
use crate::admin::GroupAdmin;
use crate::operate::view::age;

pub(super) type Shared = State<Arc<Dashboard>>;
pub(super) type Page = Result<Response, Problem>;

/// How often a page of figures refreshes itself.
pub(super) const LIVE: Duration = Duration::from_secs(5);
/// How often a page of progress does.
pub(super) const PROGRESS: Duration = Duration::from_millis(500);

pub(super) fn render(page: &impl Template) -> Response {
    page.render().map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}

/// What `base.html` shows around a page.
#[derive(Default)]
pub(super) struct Frame {
    /// A headline and a text, which stay in view.
    pub(super) alarm: Option<(&'static str, String)>,
    pub(super) banners: Banners,
    /// How old the page's figures are.
    pub(super) age: Option<Duration>,
    pub(super) refresh: Option<Duration>,
    pub(super) read_only: bool,
}

impl Frame {
    /// For a page that has just read its figures from Redis.
    pub(super) async fn new(dashboard: &Dashboard, query: &Query) -> Self {
        let banners = Banners::new(dashboard, query).await;
        Self { banners, age: Some(Duration::ZERO), read_only: dashboard.read_only, ..Self::default() }
    }

    pub(super) fn refreshing(self, interval: Duration) -> Self {
        Self { refresh: Some(interval), ..self }
    }

    /// For a page whose figures are from the last poll.
    pub(super) fn of_poll(self, snapshot: &Snapshot) -> Self {
        let figures_age = snapshot.last.as_ref().map(|last| last.at.elapsed());
        let since = figures_age.map(|time| format!("The figures are from {} ago.", age(time))).unwrap_or_default();
        let alarm = match &snapshot.error {
            Some(error) => Some((headline(error), format!("{error}. {since}"))),
            None => snapshot.is_stale().then_some((SLOW, since)),
        };
        Self { alarm, age: figures_age, ..self.refreshing(LIVE) }
    }
}

pub(super) const SLOW: &str = "Redis is slow to answer, or hangs";

pub(super) fn headline(error: &Error) -> &'static str {
    if error.is_transient() { "Redis is out of reach" } else { "Redis refuses" }
}

/// A result, or a problem.
#[derive(Template)]
#[template(path = "message.html")]
pub(super) struct Message {
    pub(super) frame: Frame,
    pub(super) title: String,
    pub(super) text: String,
    pub(super) back: String,
}

#[derive(Clone)]
pub(super) struct Problem(StatusCode, &'static str, String);

impl Problem {
    pub(super) fn missing(text: &str) -> Self {
        Self(StatusCode::NOT_FOUND, "Not found", text.to_owned())
    }

    pub(super) fn conflict(text: &str) -> Self {
        Self(StatusCode::CONFLICT, "Not now", text.to_owned())
    }
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        match error {
            Error::NotFound { .. } => Self::missing(&error.to_string()),
            Error::InvalidRequest { .. } => Self(StatusCode::BAD_REQUEST, "Not done", error.to_string()),
            Error::Ambiguous { .. } | Error::Partitions { .. } => {
                Self(StatusCode::CONFLICT, "Name the partition", error.to_string())
            }
            _ => Self(StatusCode::BAD_GATEWAY, headline(error), error.to_string()),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

/// Makes the page for a problem, which only the request can tell how to leave. One that was asked for by GET tries again.
pub(super) async fn explain_problem(State(dashboard): Shared, query: Query, request: Request, next: Next) -> Response {
    let referrer = request.headers().get(header::REFERER).and_then(|value| value.to_str().ok());
    let (back, may_repeat) = (query.way_out(request.uri().path(), referrer), request.method().is_safe());
    let mut response = next.run(request).await;
    let Some(Problem(status, title, text)) = response.extensions_mut().remove() else { return response };
    let frame = Frame { refresh: may_repeat.then_some(LIVE), read_only: dashboard.read_only, ..Frame::default() };
    (status, render(&Message { frame, title: title.to_owned(), text, back })).into_response()
}

/// The group that a URL names, on one partition if it names that too.
pub(super) async fn chosen_group(dashboard: &Dashboard, query: &Query) -> Result<GroupAdmin, Problem> {
    let group = dashboard.watcher.admin.group(query.stream(), query.group()).await?;
    Ok(query.partition()?.map(|partition| group.partition(partition)).transpose()?.unwrap_or(group))
}
