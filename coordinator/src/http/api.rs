//! The routes under `/api/v1`.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Path, Query, State, rejection::JsonRejection},
    http::StatusCode,
    response::Response,
};
use common::{
    process,
    spec::ServiceSpec,
    state::{self, SaveStatus},
};
use formats::history::{ChartSeries, EventPage, EventQuery, SeenSecond};
use serde::Deserialize;
use tokio::sync::Semaphore;
use twin::Twin;

use super::shared::{Api, ApiError, answer_aside};
use crate::{
    coordinator::CoordinatorState,
    key::ServiceKey,
    order::Order,
    service::TrackedService,
    view::{
        ClusterView, HistoryEvent, Lever, NodeView, ServiceView, SystemView, WhatIfAnswer,
        WhatIfQuestion,
    },
    what_if,
};

const ACKNOWLEDGEMENT_POLLS: u32 = 100;
const ACKNOWLEDGEMENT_POLL: Duration = Duration::from_millis(50);
const NO_BUS: &str =
    "The coordinator has lost the bus, so it sees nothing. Check NATS, or run `simuscale doctor`.";
const STARTING: &str = "The coordinator is still opening its files, so it shows nothing yet. If this lasts, check its disk.";
const NO_HISTORY: &str =
    "History cannot be written, so charts and the log have gaps. Check the coordinator's disk.";

type ApiState = State<Arc<Api>>;
type JsonReply<T> = Result<Json<T>, ApiError>;

/// The last `span_s`, in at most `limit` points or events.
#[derive(Deserialize)]
pub(super) struct SpanQuery {
    span_s: Option<u32>,
    limit: Option<u32>,
}

impl SpanQuery {
    fn bounded(&self) -> (f64, u32) {
        (
            self.span_s.unwrap_or(900).clamp(1, 31 * 86_400).into(),
            self.limit.unwrap_or(500).clamp(1, 2_000),
        )
    }
}

fn with_service<T>(
    api: &Api,
    key: &ServiceKey,
    read: impl FnOnce(&TrackedService, &CoordinatorState) -> T,
) -> Result<T, ApiError> {
    let coordinator = api.coordinator.lock();
    if !coordinator.has_started() {
        return Err(unavailable(anyhow::anyhow!(STARTING)));
    }
    let missing = || {
        let ServiceKey { cluster, service } = key;
        let mut absent =
            coordinator.absent_services(coordinator.outlets.boot.uptime_s()).into_iter();
        let text = match absent
            .find(|absent| (&absent.cluster, &absent.service) == (cluster, service))
        {
            Some(absent) => absent.health.problems.join(" "),
            None => format!(
                "no service {service} in cluster {cluster} is known here; it may have been removed"
            ),
        };
        ApiError(StatusCode::NOT_FOUND, text)
    };
    Ok(read(coordinator.services.get(key).ok_or_else(missing)?, &coordinator))
}

fn body<T>(json: Result<Json<T>, JsonRejection>) -> Result<T, ApiError> {
    json.map(|Json(body)| body)
        .map_err(|rejection| ApiError(rejection.status(), rejection.body_text()))
}

/// Runs blocking work with a permit from `places`. The work keeps it even if the client goes away.
async fn off_thread<T: Send + 'static>(
    places: &Arc<Semaphore>,
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> JsonReply<T> {
    let busy = |_| {
        ApiError(
            StatusCode::TOO_MANY_REQUESTS,
            "busy with another question; try again in a moment".to_owned(),
        )
    };
    let place = places.clone().try_acquire_owned().map_err(busy)?;
    let result = tokio::task::spawn_blocking(move || {
        let _place = place;
        process::survive_panic(work).map_err(unavailable)?
    })
    .await;
    result.map_err(|error| unavailable(error.into()))?.map(Json)
}

fn unavailable(error: anyhow::Error) -> ApiError {
    ApiError(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
}

fn refused(problem: String) -> ApiError {
    ApiError(StatusCode::UNPROCESSABLE_ENTITY, problem)
}

/// The wanted count, for KEDA's `metrics-api` scaler. On an error KEDA keeps the count, or uses its fallback.
pub(super) async fn replicas(
    State(api): ApiState,
    Path(key): Path<ServiceKey>,
) -> JsonReply<serde_json::Value> {
    let view = with_service(&api, &key, |service, coordinator| coordinator.view(service, false))?;
    if view.stale || view.rps.is_none() {
        return Err(unavailable(anyhow::anyhow!(
            "the service's requests are not being seen; `simuscale explain` says why"
        )));
    }
    Ok(Json(serde_json::json!({ "replicas": view.desired_replicas })))
}

pub(super) async fn services(State(api): ApiState) -> Response {
    answer_aside(move || {
        let coordinator = api.coordinator.lock();
        let views = coordinator.services.values().map(|service| coordinator.view(service, false));
        Json(views.collect::<Vec<_>>())
    })
    .await
}

pub(super) async fn service(
    State(api): ApiState,
    Path(key): Path<ServiceKey>,
) -> JsonReply<ServiceView> {
    with_service(&api, &key, |service, coordinator| Json(coordinator.view(service, true)))
}

pub(super) async fn history(
    State(api): ApiState,
    Path(key): Path<ServiceKey>,
    Query(window): Query<SpanQuery>,
) -> JsonReply<ChartSeries> {
    let (history, (span_s, points)) = (api.history.clone(), window.bounded());
    off_thread(&api.queries, move || {
        history.read(&key, span_s, |recent| recent.series(span_s, points)).map_err(unavailable)
    })
    .await
}

pub(super) async fn events(
    State(api): ApiState,
    Path(key): Path<ServiceKey>,
    Query(window): Query<SpanQuery>,
) -> JsonReply<Vec<HistoryEvent>> {
    let (history, (span_s, limit)) = (api.history.clone(), window.bounded());
    off_thread(&api.queries, move || {
        history.read(&key, span_s, |recent| recent.events(limit)).map_err(unavailable)
    })
    .await
}

pub(super) async fn log(
    State(api): ApiState,
    Path(key): Path<ServiceKey>,
    Query(window): Query<SpanQuery>,
    Query(asked): Query<EventQuery>,
) -> JsonReply<EventPage> {
    let (history, (span_s, limit)) = (api.history.clone(), window.bounded());
    off_thread(&api.queries, move || {
        history.read(&key, span_s, |recent| recent.event_page(asked, limit)).map_err(unavailable)
    })
    .await
}

fn no_twin_yet() -> ApiError {
    ApiError(
        StatusCode::CONFLICT,
        "the service can be simulated once it has had about 10 s of traffic and 100 requests"
            .to_owned(),
    )
}

/// `model` is the content of a model file, for `backtest --service-time`.
pub(super) async fn twin(
    State(api): ApiState,
    Path(key): Path<ServiceKey>,
) -> JsonReply<serde_json::Value> {
    let twin =
        with_service(&api, &key, |service, _| service.twin.clone())?.ok_or_else(no_twin_yet)?;
    let model = twin
        .service_time()
        .to_model_file()
        .and_then(|text| serde_json::from_str::<serde_json::Value>(&text));
    let model = model.map_err(|error| unavailable(error.into()))?;
    Ok(Json(serde_json::json!({
        "slots": twin.slots,
        "startup_s": twin.startup_s,
        "pace": twin.pace,
        "queued_stretch": twin.replica().queued_stretch,
        "model": model,
    })))
}

/// Answers 200 once the autoscaler has acknowledged, or 202 after 5 s: the order then stays queued.
pub(super) async fn order(
    State(api): ApiState,
    Path(key): Path<ServiceKey>,
    order: Result<Json<Order>, JsonRejection>,
) -> Result<(StatusCode, Json<ServiceView>), ApiError> {
    with_service(&api, &key, |_, _| ())?;
    api.coordinator.lock().give_order(&key, body(order)?).map_err(refused)?;
    for _ in 0..ACKNOWLEDGEMENT_POLLS {
        let is_settled = |service: &TrackedService, coordinator: &CoordinatorState| {
            service.is_acknowledged() && coordinator.orders_status() != SaveStatus::Pending
        };
        if with_service(&api, &key, is_settled)? {
            break;
        }
        tokio::time::sleep(ACKNOWLEDGEMENT_POLL).await;
    }
    let view = with_service(&api, &key, |service, coordinator| coordinator.view(service, true))?;
    Ok((if view.acknowledged { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(view)))
}

/// Runs `simulate` on a service's settings, twin and recent seconds.
async fn on_the_twin<T: Send + 'static>(
    api: &Api,
    key: ServiceKey,
    simulate: impl FnOnce(&ServiceSpec, &Twin, &[SeenSecond]) -> Result<T, String> + Send + 'static,
) -> JsonReply<T> {
    let (spec, twin) =
        with_service(api, &key, |service, _| (service.latest.spec.clone(), service.twin.clone()))?;
    let (twin, history) = (twin.ok_or_else(no_twin_yet)?, api.history.clone());
    off_thread(&api.simulations, move || {
        let seconds = history
            .read(&key, what_if::MAX_SPAN_S, |recent| recent.seen_seconds(what_if::MAX_ROWS))
            .map_err(unavailable)?;
        simulate(&spec, &twin, &seconds).map_err(refused)
    })
    .await
}

pub(super) async fn what_if(
    State(api): ApiState,
    Path(key): Path<ServiceKey>,
    question: Result<Json<WhatIfQuestion>, JsonRejection>,
) -> JsonReply<WhatIfAnswer> {
    let question = body(question)?;
    let control = with_service(&api, &key, |service, _| service.control())?;
    on_the_twin(&api, key, move |spec, twin, seconds| {
        what_if::answer(&question, spec, control, twin, seconds)
    })
    .await
}

pub(super) async fn lever(
    State(api): ApiState,
    Path(key): Path<ServiceKey>,
) -> JsonReply<Option<Lever>> {
    on_the_twin(&api, key, |spec, twin, seconds| Ok(what_if::main_lever(spec, twin, seconds))).await
}

pub(super) async fn nodes(State(api): ApiState) -> Response {
    answer_aside(move || Json(node_views(&api.coordinator.lock()))).await
}

fn node_views(coordinator: &CoordinatorState) -> Vec<NodeView> {
    let statuses = coordinator.clusters.statuses(coordinator.outlets.boot.uptime_s());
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
    nodes.collect()
}

pub(super) async fn system(State(api): ApiState) -> Response {
    answer_aside(move || Json(system_view(&api))).await
}

fn system_view(api: &Api) -> SystemView {
    let state_dir = api.coordinator.lock().state_dir();
    let damaged = state::damaged_files(&state_dir);
    let coordinator = api.coordinator.lock();
    let now_s = coordinator.outlets.boot.uptime_s();
    let absent_services = coordinator.absent_services(now_s);
    let bus_connected = coordinator.outlets.bus.is_connected();
    let history_writable = coordinator.outlets.metrics.history_writable.get() == 1;
    // Without the bus, nothing can be said of the autoscalers.
    let mut problems = if !coordinator.has_started() {
        vec![STARTING.to_owned()]
    } else if bus_connected {
        coordinator.silent_autoscalers(now_s, &absent_services)
    } else {
        vec![NO_BUS.to_owned()]
    };
    problems.extend((!history_writable).then(|| NO_HISTORY.to_owned()));
    let clusters = coordinator.clusters.statuses(now_s).map(|(age_s, status)| ClusterView {
        name: status.cluster.clone(),
        age_s,
        skew_s: status.stamp.unix_s + age_s - process::unix_s(),
        nodes: coordinator.clusters.node_count(&status.cluster),
        refused_publishes: status.refused_publishes,
    });
    SystemView {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        starting: !coordinator.has_started(),
        bus_connected,
        refused_publishes: coordinator.outlets.bus.refused_publishes(),
        history_writable,
        damaged_files: damaged.iter().map(|path| path.display().to_string()).collect(),
        tuner_panics: coordinator.outlets.metrics.tuner_panics.get(),
        clusters: clusters.collect(),
        problems,
        absent_services,
    }
}
