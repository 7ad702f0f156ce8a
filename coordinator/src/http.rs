//! The HTTP server: the dashboard's files, the JSON API, `/metrics` and `/healthz`.

mod access;
mod api;
mod assets;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, header::CONTENT_TYPE},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use common::{config::Secret, metrics};
use prometheus_client::registry::Registry;
use tokio::{net::TcpListener, sync::Semaphore};

use crate::{history::History, world::SharedWorld};

const MAX_BODY_BYTES: usize = 64 << 10;
const QUERIES_AT_ONCE: usize = 32;

pub(crate) struct Api {
    world: SharedWorld,
    history: History,
    registry: Registry,
    token: Option<Secret>,
    allow_anonymous: bool,
    queries: Arc<Semaphore>,
    /// One simulation at a time, so that questions cannot starve the tuner.
    simulations: Arc<Semaphore>,
}

/// An error as the API sends it: `{"error": "..."}`.
struct Failure(StatusCode, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl Api {
    pub(crate) fn new(
        world: SharedWorld,
        history: History,
        registry: Registry,
        token: Option<Secret>,
        allow_anonymous: bool,
    ) -> Self {
        let (queries, simulations) =
            (Arc::new(Semaphore::new(QUERIES_AT_ONCE)), Arc::new(Semaphore::new(1)));
        Self { world, history, registry, token, allow_anonymous, queries, simulations }
    }
}

pub(crate) async fn serve(listener: TcpListener, api: Api) {
    let api = Arc::new(api);
    let service = Router::new()
        .route("/", get(api::service))
        .route("/history", get(api::history))
        .route("/events", get(api::events))
        .route("/twin", get(api::twin))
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
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE_METRICS)], metrics::render(&api.registry))
}

async fn health(State(api): State<Arc<Api>>) -> impl IntoResponse {
    if api.world.lock().links.bus.is_connected() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "no bus\n")
    }
}
