//! Checks each request's host, password and origin, and refuses changes in read-only mode.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use subtle::ConstantTimeEq;

use super::Dashboard;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) const UNPROTECTED: &str = "The dashboard shows payloads and purges dead letters, so it is closed until it is \
                                      protected. Call `.token(..)` on it, or `.behind_own_authentication()` if your own \
                                      layer or proxy checks each request.";

pub(super) async fn guard(State(dashboard): State<Arc<Dashboard>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&dashboard, &request) {
        Some(refusal @ (StatusCode::UNAUTHORIZED, _)) => {
            ([(header::WWW_AUTHENTICATE, "Basic realm=\"stream-runtime\", charset=\"UTF-8\"")], refusal).into_response()
        }
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn refusal(dashboard: &Dashboard, request: &Request) -> Option<(StatusCode, &'static str)> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header("host").or(request.uri().authority().map(Authority::as_str)).unwrap_or_default();
    // A browser sends one of the two with every POST, so a request with neither was forged by no web page.
    let is_from_here = match (header("sec-fetch-site"), header("origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host)),
        (None, None) => true,
    };
    let changes = !request.method().is_safe();
    if dashboard.is_unprotected() {
        Some((StatusCode::FORBIDDEN, UNPROTECTED))
    } else if !is_known(host, &dashboard.hosts) {
        Some((
            StatusCode::FORBIDDEN,
            "This host name is not allowed. Add it with --allow-host or `Dashboard::allow_host`.",
        ))
    } else if dashboard.token.as_ref().is_some_and(|token| !shows(token, header("authorization").unwrap_or_default())) {
        Some((StatusCode::UNAUTHORIZED, "Give the token as the password, under any user name."))
    } else if changes && !is_from_here {
        Some((StatusCode::FORBIDDEN, "A change must come from the dashboard's own pages."))
    } else {
        (changes && dashboard.read_only).then_some((StatusCode::FORBIDDEN, "This dashboard is read-only."))
    }
}

fn is_known(host: &str, allowed: &[String]) -> bool {
    let name = |host: &str| host.parse::<Authority>().ok().map(|host| host.host().to_ascii_lowercase());
    name(host).is_some_and(|host| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || allowed.iter().any(|allowed| name(allowed).as_ref() == Some(&host))
    })
}

fn shows(token: &str, authorization: &str) -> bool {
    let (scheme, value) = authorization.split_once(' ').unwrap_or_default();
    let login = base64::engine::general_purpose::STANDARD.decode(value).unwrap_or_default();
    let given = match scheme.to_ascii_lowercase().as_str() {
        "bearer" => value.as_bytes(),
        "basic" => login.splitn(2, |byte| *byte == b':').nth(1).unwrap_or_default(),
        _ => &[],
    };
    !given.is_empty() && bool::from(given.ct_eq(token.as_bytes()))
}
