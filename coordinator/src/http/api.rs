//! The routes under `/api/v1`.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Path, Query, State, rejection::JsonRejection},
    http::StatusCode,
};
use common::process;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::{Api, Failure};
use crate::{
    Order,
    history::Series,
    service::Service,
    view::{Answer, ClusterView, Event, NodeView, Question, ServiceView, SystemView},
    what_if,
    world::Key,
};

const ACKNOWLEDGEMENT_POLLS: u32 = 100;
const ACKNOWLEDGEMENT_POLL: Duration = Duration::from_millis(50);

type Shared = State<Arc<Api>>;
type Reply<T> = Result<Json<T>, Failure>;

/// The last `span_s`, in at most `limit` points or events.
#[derive(Deserialize)]
pub(super) struct Window {
    span_s: Option<u32>,
    limit: Option<u32>,
}

impl Window {
    fn bounded(&self) -> (f64, u32) {
        (
            self.span_s.unwrap_or(900).clamp(1, 31 * 86_400).into(),
            self.limit.unwrap_or(500).clamp(1, 2_000),
        )
    }
}

fn with_service<T>(
    api: &Api,
    key: &Key,
    read: impl FnOnce(&Service, f64) -> T,
) -> Result<T, Failure> {
    let world = api.world.lock();
    let missing = || {
        Failure(
            StatusCode::NOT_FOUND,
            format!("no service {} in cluster {} has been heard of here", key.1, key.0),
        )
    };
    Ok(read(world.services.get(key).ok_or_else(missing)?, world.links.boot.uptime_s()))
}

fn body<T>(json: Result<Json<T>, JsonRejection>) -> Result<T, Failure> {
    json.map(|json| json.0).map_err(|rejection| Failure(rejection.status(), rejection.body_text()))
}

/// Runs blocking work under one of `places`, which it keeps even if the client goes away.
async fn off_thread<T: Send + 'static>(
    places: &Arc<Semaphore>,
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Reply<T> {
    let busy = |_| {
        Failure(
            StatusCode::TOO_MANY_REQUESTS,
            "busy with another question; try again in a moment".to_owned(),
        )
    };
    let place = places.clone().try_acquire_owned().map_err(busy)?;
    let result = tokio::task::spawn_blocking(move || (work(), place).0).await;
    result.map_err(|error| unavailable(error.into()))?.map(Json)
}

fn unavailable(error: anyhow::Error) -> Failure {
    Failure(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
}

fn refused(problem: String) -> Failure {
    Failure(StatusCode::UNPROCESSABLE_ENTITY, problem)
}

pub(super) async fn services(State(api): Shared) -> Json<Vec<ServiceView>> {
    let world = api.world.lock();
    Json(
        world
            .services
            .values()
            .map(|service| service.view(world.links.boot.uptime_s(), false))
            .collect(),
    )
}

pub(super) async fn service(State(api): Shared, Path(key): Path<Key>) -> Reply<ServiceView> {
    with_service(&api, &key, |service, now_s| Json(service.view(now_s, true)))
}

pub(super) async fn history(
    State(api): Shared,
    Path(key): Path<Key>,
    Query(window): Query<Window>,
) -> Reply<Series> {
    let (history, (span_s, points)) = (api.history.clone(), window.bounded());
    off_thread(&api.queries, move || history.series(&key, span_s, points).map_err(unavailable))
        .await
}

pub(super) async fn events(
    State(api): Shared,
    Path(key): Path<Key>,
    Query(window): Query<Window>,
) -> Reply<Vec<Event>> {
    let (history, (span_s, limit)) = (api.history.clone(), window.bounded());
    off_thread(&api.queries, move || history.events(&key, span_s, limit).map_err(unavailable)).await
}

fn no_twin_yet() -> Failure {
    Failure(StatusCode::CONFLICT, "the twin needs about 10 s of traffic first".to_owned())
}

/// `model` is the content of a model file, for `backtest --service-time`.
pub(super) async fn twin(State(api): Shared, Path(key): Path<Key>) -> Reply<serde_json::Value> {
    let twin =
        with_service(&api, &key, |service, _| service.twin.clone())?.ok_or_else(no_twin_yet)?;
    let model = twin
        .service_time()
        .to_model_file()
        .and_then(|text| serde_json::from_str::<serde_json::Value>(&text));
    let model = model.map_err(|error| unavailable(error.into()))?;
    Ok(Json(
        serde_json::json!({ "slots": twin.slots, "startup_s": twin.startup_s, "model": model }),
    ))
}

/// Answers 200 once the autoscaler has acknowledged, or 202 after 5 s: the order then stays queued.
pub(super) async fn order(
    State(api): Shared,
    Path(key): Path<Key>,
    order: Result<Json<Order>, JsonRejection>,
) -> Result<(StatusCode, Json<ServiceView>), Failure> {
    with_service(&api, &key, |_, _| ())?;
    api.world.lock().give_order(&key, body(order)?).map_err(refused)?;
    for _ in 0..ACKNOWLEDGEMENT_POLLS {
        if with_service(&api, &key, |service, _| service.is_acknowledged())? {
            break;
        }
        tokio::time::sleep(ACKNOWLEDGEMENT_POLL).await;
    }
    let view = with_service(&api, &key, |service, now_s| service.view(now_s, true))?;
    Ok((if view.acknowledged { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(view)))
}

pub(super) async fn what_if(
    State(api): Shared,
    Path(key): Path<Key>,
    question: Result<Json<Question>, JsonRejection>,
) -> Reply<Answer> {
    let (question, history) = (body(question)?, api.history.clone());
    let (spec, twin) =
        with_service(&api, &key, |service, _| (service.latest.spec.clone(), service.twin.clone()))?;
    let twin = twin.ok_or_else(no_twin_yet)?;
    off_thread(&api.simulations, move || {
        let seconds = history.seen_seconds(&key, what_if::MAX_SPAN_S).map_err(unavailable)?;
        what_if::answer(question, &spec, &twin, &seconds).map_err(refused)
    })
    .await
}

pub(super) async fn nodes(State(api): Shared) -> Json<Vec<NodeView>> {
    let world = api.world.lock();
    let statuses = world.clusters.statuses(world.links.boot.uptime_s());
    let nodes = statuses
        .flat_map(|(age_s, status)| status.nodes.iter().map(move |node| (age_s, node)))
        .map(|(age_s, node)| NodeView {
            name: node.report.node.clone(),
            cluster: node.report.cluster.clone(),
            age_s: age_s + node.age_s,
            skew_s: node.skew_s,
            cpu_cores: node.report.cpu_cores,
            memory_bytes: node.report.memory_bytes,
            used_cpu_cores: node.report.usage.cpu_cores,
            used_memory_bytes: node.report.usage.memory_bytes,
            labels: node.report.labels.clone(),
            refused_publishes: node.report.refused_publishes,
        });
    Json(nodes.collect())
}

pub(super) async fn system(State(api): Shared) -> Json<SystemView> {
    let world = api.world.lock();
    let clusters =
        world.clusters.statuses(world.links.boot.uptime_s()).map(|(age_s, status)| ClusterView {
            name: status.cluster.clone(),
            age_s,
            skew_s: status.stamp.unix_s + age_s - process::unix_s(),
            nodes: status.nodes.len(),
            refused_publishes: status.refused_publishes,
        });
    Json(SystemView {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        bus_connected: world.links.bus.is_connected(),
        refused_publishes: world.links.bus.refused_publishes(),
        history_writable: world.links.metrics.history_writable.get() == 1,
        clusters: clusters.collect(),
    })
}
