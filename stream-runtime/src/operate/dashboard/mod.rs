//! Web pages over [`Admin`]: streams, stuck entries and dead letters.

mod actions;
mod banners;
mod chart;
mod dead;
mod find;
mod findings;
mod frame;
mod group;
mod guard;
mod jobs;
mod overview;
mod pending;
mod query;
mod removal;
mod search;
mod stream;
mod values;
mod watcher;

use std::sync::Arc;

use axum::extract::OriginalUri;
use axum::http::header::CONTENT_TYPE;
use axum::response::Redirect;
use axum::routing::{get, post};
use axum::{Router, middleware};

use self::find::Finds;
use self::jobs::Jobs;
use self::search::Searches;
use self::watcher::Watcher;
use crate::Admin;

/// Web pages that show streams, stuck entries and dead letters, and repair them. They need nothing from another host.
///
/// They show payloads and can purge dead letters, so every page is refused until you call [`token`](Self::token) or
/// [`behind_own_authentication`](Self::behind_own_authentication). Needs the feature `dashboard`.
///
/// ```no_run
/// # use stream_runtime::{Admin, Dashboard};
/// # async fn routes() -> Result<axum::Router, stream_runtime::Error> {
/// # let token = "";
/// let dashboard = Dashboard::new(Admin::connect("redis://127.0.0.1").await?).token(token);
/// let pages: axum::Router = dashboard.allow_host("admin.example.com").router();
/// Ok(axum::Router::new().nest_service("/streams", pages))
/// # }
/// ```
#[must_use]
pub struct Dashboard {
    watcher: Arc<Watcher>,
    jobs: Jobs,
    searches: Searches,
    finds: Finds,
    read_only: bool,
    token: Option<String>,
    is_behind_authentication: bool,
    hosts: Vec<String>,
}

impl Dashboard {
    /// Pages for the Redis that `admin` is connected to. They never show the fields that a handler's `redact` names.
    pub fn new(admin: Admin) -> Self {
        let (jobs, searches, finds, read_only, token, is_behind_authentication, hosts) = Default::default();
        let watcher = Arc::new(Watcher::new(admin.concealing()));
        Self { watcher, jobs, searches, finds, read_only, token, is_behind_authentication, hosts }
    }

    /// Refuses every change.
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// Asks for this as the password of HTTP Basic authentication, under any user name, or as a bearer token.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Asks for no token, since only those who may see every payload and purge every letter can reach the routes.
    ///
    /// Call it only if a layer or a proxy of yours checks each request, or the routes are served on loopback alone.
    pub fn behind_own_authentication(self) -> Self {
        Self { is_behind_authentication: true, ..self }
    }

    fn is_unprotected(&self) -> bool {
        self.token.is_none() && !self.is_behind_authentication
    }

    /// Answers under this host name too. By default it answers only as `localhost` or by address, so that no other
    /// site can point a name of its own at it.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.hosts.push(name.into());
        self
    }

    /// The routes, to serve or to nest under any path. It polls Redis from now on, until the router is dropped.
    ///
    /// Prefer axum's `nest_service` to `nest`: only that also answers at the path with a slash at its end.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        if self.is_unprotected() {
            tracing::error!("{}", guard::UNPROTECTED);
        } else {
            self.watcher.start();
        }
        let (dashboard, asset) = (Arc::new(self), |kind, text| get(async move || ([(CONTENT_TYPE, kind)], text)));
        Router::new()
            .route("/", get(enter))
            .route("/overview", get(overview::page))
            .route("/stream", get(stream::page))
            .route("/entry", get(stream::entry))
            .route("/scheduled", get(stream::scheduled))
            .route("/group", get(group::page))
            .route("/backlog", get(group::backlog))
            .route("/find", get(find::page))
            .route("/erase", post(find::erase))
            .route("/banners", get(banners::fragment))
            .route("/pending", get(pending::list))
            .route("/pending-entry", get(pending::entry))
            .route("/dead", get(dead::list))
            .route("/letter", get(dead::letter))
            .route("/value", get(values::download))
            .route("/export", get(dead::export))
            .route("/confirm", get(removal::confirm))
            .route("/apply", post(removal::apply))
            .route("/job", get(removal::job))
            .route("/stop", post(removal::stop))
            .route("/retry", post(actions::retry))
            .route("/pause", post(actions::pause))
            .route("/resume", post(actions::resume))
            .route("/clear-losses", post(actions::clear_losses))
            .route("/send", post(actions::send))
            .route("/cancel", post(actions::cancel))
            .route("/fire", post(actions::fire))
            .route("/remove-cron", post(actions::remove_cron))
            .route("/cancel-entry", post(actions::cancel_entry))
            .route("/style.css", asset("text/css", include_str!("assets/style.css")))
            .route("/refresh.js", asset("text/javascript", include_str!("assets/refresh.js")))
            .route("/page.js", asset("text/javascript", include_str!("assets/page.js")))
            .route("/ticks.js", asset("text/javascript", include_str!("assets/ticks.js")))
            .route("/idiomorph.js", asset("text/javascript", include_str!("assets/vendor/idiomorph.min.js")))
            .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            .route_layer(middleware::from_fn_with_state(Arc::clone(&dashboard), frame::explain_problem))
            .route_layer(middleware::from_fn_with_state(Arc::clone(&dashboard), guard::guard))
            .with_state(dashboard)
    }
}

/// Every page is in one folder and every link is relative, so the pages need not know where they are mounted.
async fn enter(OriginalUri(uri): OriginalUri) -> Redirect {
    let folder = uri.path().rsplit('/').next().filter(|last| !last.is_empty()).unwrap_or(".");
    Redirect::to(&format!("./{folder}/overview"))
}

crate::support::text::debug_fields!(Dashboard { read_only });
