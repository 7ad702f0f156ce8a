//! The thread that runs every service's tuning rounds, away from the bus and the API.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc as blocking},
    time::Instant,
};

use common::{
    message::{Decision, Judged, TunedFor},
    process,
    spec::ServiceSpec,
};
use tokio::sync::mpsc;
use tuner::{Memory, ROUND_S, Round, Tuner};
use twin::Twin;

use crate::{key::ServiceKey, metrics::Metrics};

const QUEUE_DECISIONS: usize = 16_384;
const QUEUE_ROUNDS: usize = 1_024;

/// The state of a service's tuner after a round. `round` is `None` if it had nothing to go by.
pub(crate) struct Tuned {
    pub(crate) key: ServiceKey,
    pub(crate) tuned_for: TunedFor,
    pub(crate) round: Option<Round>,
    pub(crate) twin: Option<Twin>,
    pub(crate) memory: Option<Memory>,
}

enum TunerTask {
    Observe(Arc<Decision>, Option<Box<Memory>>),
    Charge { key: ServiceKey, seconds: f64, spent: Judged },
    Forget(ServiceKey),
}

impl TunerTask {
    fn key(&self) -> ServiceKey {
        match self {
            Self::Observe(decision, _) => ServiceKey::of(decision),
            Self::Charge { key, .. } | Self::Forget(key) => key.clone(),
        }
    }
}

pub(crate) struct Tuners {
    tasks: blocking::SyncSender<TunerTask>,
    metrics: Arc<Metrics>,
}

struct RunningTuner {
    tuner: Tuner,
    spec: ServiceSpec,
    steps: u64,
}

impl Tuners {
    pub(crate) fn spawn(metrics: Arc<Metrics>) -> (Self, mpsc::Receiver<Tuned>) {
        let (tasks, queued) = blocking::sync_channel::<TunerTask>(QUEUE_DECISIONS);
        let (results, rounds) = mpsc::channel(QUEUE_ROUNDS);
        let counted = metrics.clone();
        std::thread::spawn(move || {
            let mut running = BTreeMap::<ServiceKey, RunningTuner>::new();
            for task in queued {
                let tuned = contained(&mut running, &task.key(), &counted, |running| match task {
                    TunerTask::Observe(decision, memory) => {
                        observe(running, &decision, memory, &counted)
                    }
                    TunerTask::Charge { key, seconds, spent } => {
                        running.get_mut(&key)?.tuner.charge(seconds, spent);
                        None
                    }
                    TunerTask::Forget(key) => running.remove(&key).and(None),
                });
                if tuned.is_some_and(|tuned| results.blocking_send(tuned).is_err()) {
                    break;
                }
            }
        });
        (Self { tasks, metrics }, rounds)
    }

    /// `memory` is what an earlier run had learned, and comes only with a service's first decision.
    pub(crate) fn observe(&self, decision: Arc<Decision>, memory: Option<Memory>) {
        self.send(TunerTask::Observe(decision, memory.map(Box::new)));
    }

    /// Charges the budget with seconds whose decisions came only as a backfill.
    pub(crate) fn charge(&self, key: ServiceKey, seconds: f64, spent: Judged) {
        self.send(TunerTask::Charge { key, seconds, spent });
    }

    pub(crate) fn forget(&self, key: ServiceKey) {
        self.send(TunerTask::Forget(key));
    }

    fn send(&self, task: TunerTask) {
        if self.tasks.try_send(task).is_err() {
            self.metrics.untuned_decisions.inc();
        }
    }
}

/// A tuner that panics is dropped, so that its service starts afresh and the others go on.
fn contained<T>(
    running: &mut BTreeMap<ServiceKey, T>,
    key: &ServiceKey,
    metrics: &Metrics,
    work: impl FnOnce(&mut BTreeMap<ServiceKey, T>) -> Option<Tuned>,
) -> Option<Tuned> {
    process::survive_panic(|| work(running)).unwrap_or_else(|error| {
        tracing::error!(cluster = %key.cluster, service = %key.service, "tuning starts afresh: {error}");
        metrics.tuner_panics.inc();
        running.remove(key).and(None)
    })
}

fn observe(
    running: &mut BTreeMap<ServiceKey, RunningTuner>,
    decision: &Decision,
    memory: Option<Box<Memory>>,
    metrics: &Metrics,
) -> Option<Tuned> {
    let key = ServiceKey::of(decision);
    let fresh = || RunningTuner {
        tuner: Tuner::new(&decision.spec, decision.stamp.boot_id.into()),
        spec: decision.spec.clone(),
        steps: 0,
    };
    let service = running.entry(key.clone()).or_insert_with(fresh);
    let mut memory = memory.map(|memory| *memory);
    if service.spec != decision.spec {
        let holds = TunedFor::of(&service.spec) == TunedFor::of(&decision.spec);
        memory = service.tuner.memory().filter(|_| holds);
        *service = fresh();
    }
    if let Some(memory) = memory {
        service.tuner.restore(memory);
    }
    service.tuner.observe(&decision.step);
    service.steps += 1;
    if !service.steps.is_multiple_of(ROUND_S) {
        return None;
    }
    let began = Instant::now();
    let round = service.tuner.round(decision.tuning.as_ref());
    metrics.count_round(&key, began.elapsed(), round.as_ref());
    Some(Tuned {
        key,
        tuned_for: TunedFor::of(&service.spec),
        round,
        twin: service.tuner.twin().cloned(),
        memory: service.tuner.memory(),
    })
}

#[cfg(test)]
mod tests {
    use common::Name;

    use super::*;

    #[test]
    fn a_panic_costs_only_that_services_tuner() {
        let key =
            |name| ServiceKey { cluster: Name::sanitized("edge"), service: Name::sanitized(name) };
        let (mut running, metrics) = ([(key("a"), 1), (key("b"), 2)].into(), Metrics::default());
        assert!(contained(&mut running, &key("a"), &metrics, |_| panic!("a bug")).is_none());
        assert_eq!((running.into_values().collect(), metrics.tuner_panics.get()), (vec![2], 1));
    }
}
