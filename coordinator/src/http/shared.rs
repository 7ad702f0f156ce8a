//! What all routes share, and the error that they answer with.

use std::sync::Arc;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use common::{bus::Bus, config::Secret};
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;

use crate::{coordinator::SharedCoordinatorState, history::History};

const QUERIES_AT_ONCE: usize = 32;

pub(crate) struct Api {
    pub(super) coordinator: SharedCoordinatorState,
    pub(super) bus: Bus,
    pub(super) history: History,
    pub(super) registry: Registry,
    pub(super) token: Option<Secret>,
    pub(super) allow_anonymous: bool,
    pub(super) queries: Arc<Semaphore>,
    /// One simulation at a time, so that questions cannot starve the tuner.
    pub(super) simulations: Arc<Semaphore>,
}

/// An error as the API sends it: `{"error": "..."}`.
pub(super) struct ApiError(pub(super) StatusCode, pub(super) String);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self(status, text) = self;
        (status, Json(serde_json::json!({ "error": text }))).into_response()
    }
}

/// Makes an answer that grows with the fleet on another thread, so that `/healthz` need not wait for it.
pub(super) async fn answer_aside<R: IntoResponse>(
    answer: impl FnOnce() -> R + Send + 'static,
) -> Response {
    let made = tokio::task::spawn_blocking(|| answer().into_response()).await;
    made.unwrap_or_else(|_| StatusCode::SERVICE_UNAVAILABLE.into_response())
}

impl Api {
    pub(crate) fn new(
        coordinator: SharedCoordinatorState,
        registry: Registry,
        token: Option<Secret>,
        allow_anonymous: bool,
    ) -> Self {
        let (queries, simulations) =
            (Arc::new(Semaphore::new(QUERIES_AT_ONCE)), Arc::new(Semaphore::new(1)));
        let (bus, history) = {
            let outlets = &coordinator.lock().outlets;
            (outlets.bus.clone(), outlets.history.clone())
        };
        Self { coordinator, bus, history, registry, token, allow_anonymous, queries, simulations }
    }
}
