//! The task that writes one resource's status and Events, sparingly.

use std::{collections::BTreeMap, time::Duration};

use common::message::{Condition, Decision};
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams, PostParams},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    client::{api, api_resource, plain},
    mirror::Mirror,
    resource::{self, API_VERSION, Binding, KIND, LatencyScaler},
    status::{self, ScalerStatus},
};

const QUEUED_DECISIONS: usize = 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_GAP: Duration = Duration::from_secs(5);
const LONGEST_GAP: Duration = Duration::from_secs(60);
const WARN_AGAIN_AFTER: Duration = Duration::from_secs(600);
/// After this long without a decision, another autoscaler may have written the status.
const LEAD_LOST_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct StatusWriter {
    decisions: mpsc::Sender<Option<Box<Decision>>>,
    _task: AbortOnDropHandle<()>,
}

struct StatusTask {
    api: Api<DynamicObject>,
    events: Api<DynamicObject>,
    binding: Binding,
    scalers: Mirror<LatencyScaler>,
    /// `None` until the stored one has been read.
    status: Option<ScalerStatus>,
    written: Value,
    attempted: Option<Instant>,
    warned: BTreeMap<Condition, Instant>,
}

impl StatusWriter {
    pub(super) fn spawn(client: Client, binding: Binding, scalers: Mirror<LatencyScaler>) -> Self {
        let (decisions, queue) = mpsc::channel(QUEUED_DECISIONS);
        let task = StatusTask {
            api: api(&client, Some(&binding.namespace), &resource::api_resource()),
            events: api(&client, Some(&binding.namespace), &api_resource("", "v1", "Event")),
            binding,
            scalers,
            status: None,
            written: Value::Null,
            attempted: None,
            warned: BTreeMap::new(),
        };
        Self { decisions, _task: AbortOnDropHandle::new(tokio::spawn(task.run(queue))) }
    }

    /// Each second, while leading; `None` for a refused spec. Dropped if the server is far behind.
    pub(crate) fn report(&self, decision: Option<&Decision>) {
        let _ = self.decisions.try_send(decision.cloned().map(Box::new));
    }
}

impl StatusTask {
    async fn run(mut self, mut queue: mpsc::Receiver<Option<Box<Decision>>>) {
        let mut has_warned = false;
        loop {
            let decision = match timeout(LEAD_LOST_AFTER, queue.recv()).await {
                Ok(Some(decision)) => decision,
                Ok(None) => return,
                Err(_) => {
                    (self.status, self.written) = (None, Value::Null);
                    continue;
                }
            };
            let done = timeout(REQUEST_TIMEOUT, self.take(decision.as_deref())).await;
            match done.map_err(anyhow::Error::from).flatten() {
                Ok(has_written) => has_warned &= !has_written,
                Err(_) if has_warned => {}
                Err(error) => {
                    let Binding { namespace, name, .. } = &self.binding;
                    tracing::warn!("cannot report on {KIND} {namespace}/{name}: {error}");
                    has_warned = true;
                }
            }
        }
    }

    /// Whether the status was written.
    async fn take(&mut self, decision: Option<&Decision>) -> anyhow::Result<bool> {
        let now = Timestamp::now().strftime("%FT%TZ").to_string();
        let scaler = self.scalers.read(|scalers| scalers.get(&self.binding.uid).cloned()).await?;
        let Some(scaler) = scaler else { return Ok(false) };
        let since_attempt = self.attempted.map_or(LONGEST_GAP, |at| at.elapsed());
        let status = match &mut self.status {
            Some(status) => status,
            None if since_attempt < SHORTEST_GAP => return Ok(false),
            None => {
                self.attempted = Some(Instant::now());
                let stored = self.api.get(&self.binding.name).await.map_err(plain)?;
                self.status
                    .insert(ScalerStatus::deserialize(&stored.data["status"]).unwrap_or_default())
            }
        };
        match (decision, &scaler.spec) {
            (_, Err(problem)) => status.refuse(problem, &now),
            (Some(decision), Ok(_)) => status.absorb(decision, &now),
            (None, Ok(_)) => return Ok(false),
        }
        let (mut news, shadow) = (status.news(decision), status.shadow());
        news["observedGeneration"] = scaler.generation.into();
        let is_due = if news == self.written {
            since_attempt >= LONGEST_GAP && !shadow.is_null()
        } else {
            since_attempt >= SHORTEST_GAP
        };
        if is_due {
            self.attempted = Some(Instant::now());
            let mut patch = json!({"status": news});
            patch["status"]["shadow"] = shadow;
            let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
            self.api.patch_status(&self.binding.name, &params, &patch).await.map_err(plain)?;
            self.written = news;
        }
        if let Some(decision) = decision {
            self.record_events(decision, &now).await?;
        }
        Ok(is_due)
    }

    async fn record_events(&mut self, decision: &Decision, now: &str) -> anyhow::Result<()> {
        let verdict = &decision.step.verdict;
        if verdict.replicas != verdict.previous && status::knows_target(decision) {
            let reason = match (decision.writes, verdict.replicas > verdict.previous) {
                (false, _) => "Recommended",
                (true, true) => "ScaledOut",
                (true, false) => "ScaledIn",
            };
            let (from, to, why) =
                (verdict.previous, verdict.replicas, verdict.reason.explanation());
            self.record("Normal", reason, format!("{from} to {to}: {why}"), now).await?;
        }
        for &condition in &verdict.conditions {
            if self.warned.get(&condition).is_none_or(|at| at.elapsed() >= WARN_AGAIN_AFTER) {
                self.warned.insert(condition, Instant::now());
                let message = status::explain(condition, decision);
                self.record("Warning", condition.name(), message, now).await?;
            }
        }
        Ok(())
    }

    async fn record(
        &self,
        kind: &str,
        reason: &str,
        text: String,
        now: &str,
    ) -> anyhow::Result<()> {
        let Binding { namespace, name, uid, .. } = &self.binding;
        let event = DynamicObject::deserialize(json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": format!("{name}-")},
            "involvedObject": {
                "apiVersion": API_VERSION, "kind": KIND, "namespace": namespace, "name": name, "uid": uid,
            },
            "type": kind,
            "reason": reason,
            "message": text,
            "source": {"component": "simuscale"},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        }))?;
        self.events.create(&PostParams::default(), &event).await.map_err(plain)?;
        Ok(())
    }
}
