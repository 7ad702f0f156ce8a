//! The HTTP server: the dashboard's files, the JSON API, `/metrics` and `/healthz`.

mod access;
mod api;
mod assets;
mod shared;

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, header::CONTENT_TYPE},
    middleware,
    response::IntoResponse,
    routing::{get, post},
};
use common::metrics;
use tokio::net::TcpListener;

pub(crate) use shared::Api;

const MAX_BODY_BYTES: usize = 64 << 10;

pub(crate) async fn serve(listener: TcpListener, api: Api) {
    let api = Arc::new(api);
    let service = Router::new()
        .route("/", get(api::service))
        .route("/replicas", get(api::replicas))
        .route("/history", get(api::history))
        .route("/events", get(api::events))
        .route("/log", get(api::log))
        .route("/twin", get(api::twin))
        .route("/lever", get(api::lever))
        .route("/orders", post(api::order))
        .route("/what-if", post(api::what_if));
    let router = Router::new()
        .route("/api/v1/services", get(api::services))
        .nest("/api/v1/services/{cluster}/{service}", service)
        .route("/api/v1/nodes", get(api::nodes))
        .route("/api/v1/system", get(api::system))
        .route("/metrics", get(render_metrics))
        .route_layer(middleware::from_fn_with_state(api.clone(), access::require_token))
        .fallback(get(assets::serve))
        .layer(middleware::from_fn_with_state(api.clone(), access::keep_other_sites_out))
        .route("/healthz", get(health))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(api);
    if let Err(error) = axum::serve(listener, router).await {
        tracing::error!(%error, "the HTTP server has stopped");
    }
}

async fn render_metrics(State(api): State<Arc<Api>>) -> impl IntoResponse {
    let kind = [(CONTENT_TYPE, metrics::CONTENT_TYPE_METRICS)];
    shared::answer_aside(move || (kind, metrics::render(&api.registry))).await
}

async fn health(State(api): State<Arc<Api>>) -> impl IntoResponse {
    if api.bus.is_connected() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "no bus\n")
    }
}
