//! What all routes share, and the error that they answer with.

use std::sync::Arc;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use common::config::Secret;
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;

use crate::{coordinator::SharedCoordinatorState, history::History};

const QUERIES_AT_ONCE: usize = 32;

pub(crate) struct Api {
    pub(super) coordinator: SharedCoordinatorState,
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

impl Api {
    pub(crate) fn new(
        coordinator: SharedCoordinatorState,
        history: History,
        registry: Registry,
        token: Option<Secret>,
        allow_anonymous: bool,
    ) -> Self {
        let (queries, simulations) =
            (Arc::new(Semaphore::new(QUERIES_AT_ONCE)), Arc::new(Semaphore::new(1)));
        Self { coordinator, history, registry, token, allow_anonymous, queries, simulations }
    }
}
