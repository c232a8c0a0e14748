//! The shop's routes, and those for its operators.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusHandle;
use serde::{Deserialize, Serialize};
use sqlx::SqlitePool;
use stream_runtime::{Admin, Dashboard, Handle};

use crate::carts;
use crate::orders::{self, NewOrder};

pub fn routes(database: SqlitePool, handle: Handle, metrics: PrometheusHandle) -> Router {
    let probe = |check: fn(&Handle) -> bool| {
        let handle = handle.clone();
        get(async move || if check(&handle) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    };
    Router::new()
        .route("/carts", post(open_cart))
        .route("/orders", post(place_order))
        .route("/orders/{id}", get(show_order))
        .route("/health/ready", probe(Handle::is_ready))
        .route("/health/live", probe(Handle::is_alive))
        .route("/metrics", get(async move || metrics.render()))
        .with_state(database)
}

/// The dashboard shows every order and can purge dead letters, so beside public routes it needs a token.
pub fn dashboard(admin: Admin, token: &str) -> Router {
    Router::new().nest_service("/dashboard", Dashboard::new(admin).token(token).router::<()>())
}

#[derive(Deserialize)]
struct NewCart {
    cart: String,
}

#[derive(Serialize)]
struct OrderView {
    id: i64,
    is_shipped: bool,
}

async fn open_cart(State(database): State<SqlitePool>, Json(new): Json<NewCart>) -> Result<(), StatusCode> {
    carts::open(&database, new.cart).await.map_err(internal_error)
}

async fn place_order(
    State(database): State<SqlitePool>,
    Json(new): Json<NewOrder>,
) -> Result<Json<OrderView>, StatusCode> {
    let id = orders::place(&database, new).await.map_err(internal_error)?;
    Ok(Json(OrderView { id, is_shipped: false }))
}

async fn show_order(State(database): State<SqlitePool>, Path(id): Path<i64>) -> Result<Json<OrderView>, StatusCode> {
    let is_shipped = orders::is_shipped(&database, id).await.map_err(internal_error)?.ok_or(StatusCode::NOT_FOUND)?;
    Ok(Json(OrderView { id, is_shipped }))
}

fn internal_error(error: impl std::fmt::Display) -> StatusCode {
    tracing::error!("a request has failed: {error:#}");
    StatusCode::INTERNAL_SERVER_ERROR
}
