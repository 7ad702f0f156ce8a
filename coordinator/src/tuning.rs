//! The threads that run every service's tuning rounds, away from the bus and the API.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Instant,
};

use common::{
    message::{Decision, Judged, TunedFor},
    process,
};
use tokio::sync::mpsc;
use tuner::{Memory, ROUND_S, Round, Tuner};
use twin::Twin;

use crate::{key::ServiceKey, metrics::Metrics};

const QUEUE_DECISIONS: usize = 16_384;
const QUEUE_ROUNDS: usize = 1_024;
const MAX_THREADS: usize = 8;
/// With more tasks than this in a thread's queue, rounds wait while it takes them in, which is cheap.
/// A round that has waited covers more seconds, so a busy thread tunes less often and loses nothing.
const BEHIND_AT_TASKS: usize = 256;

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
    /// One for each thread.
    queues: Vec<mpsc::Sender<TunerTask>>,
    hasher: RandomState,
    metrics: Arc<Metrics>,
}

struct RunningTuner {
    tuner: Tuner,
    latest: Arc<Decision>,
    steps_since_round: u64,
}

impl Tuners {
    pub(crate) fn spawn(metrics: Arc<Metrics>) -> (Self, mpsc::Receiver<Tuned>) {
        let (results, rounds) = mpsc::channel(QUEUE_ROUNDS);
        let spawn_one = |_| {
            let (tasks, queued) = mpsc::channel(QUEUE_DECISIONS);
            let (results, metrics) = (results.clone(), metrics.clone());
            std::thread::spawn(move || work(queued, &results, &metrics));
            tasks
        };
        // One core is left to the bus, the history and the API.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let queues = (0..(cores - 1).clamp(1, MAX_THREADS)).map(spawn_one).collect();
        (Self { queues, hasher: RandomState::new(), metrics }, rounds)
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
        let thread = self.hasher.hash_one(task.key()) as usize % self.queues.len();
        if self.queues[thread].try_send(task).is_err() {
            self.metrics.untuned_decisions.inc();
        }
    }
}

/// Ends when either channel is closed.
fn work(
    mut queued: mpsc::Receiver<TunerTask>,
    results: &mpsc::Sender<Tuned>,
    metrics: &Metrics,
) -> Option<()> {
    let (mut running, mut due) = (BTreeMap::new(), VecDeque::new());
    loop {
        let tuned = if let Some(key) = due.pop_front_if(|_| queued.len() <= BEHIND_AT_TASKS) {
            contained(&mut running, &key, metrics, |running| {
                run_round(running.get_mut(&key)?, metrics)
            })
        } else {
            let task = queued.blocking_recv()?;
            contained(&mut running, &task.key(), metrics, |running| match task {
                TunerTask::Observe(decision, memory) => {
                    let service = observe(running, decision, memory);
                    if service.steps_since_round == ROUND_S {
                        due.push_back(ServiceKey::of(&service.latest));
                    }
                    None
                }
                TunerTask::Charge { key, seconds, spent } => {
                    running.get_mut(&key)?.tuner.charge(seconds, spent);
                    None
                }
                TunerTask::Forget(key) => running.remove(&key).and(None),
            })
        };
        if let Some(tuned) = tuned {
            results.blocking_send(tuned).ok()?;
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
    decision: Arc<Decision>,
    memory: Option<Box<Memory>>,
) -> &mut RunningTuner {
    let fresh = || RunningTuner {
        tuner: Tuner::new(&decision.spec, decision.stamp.boot_id.into()),
        latest: decision.clone(),
        steps_since_round: 0,
    };
    let service = running.entry(ServiceKey::of(&decision)).or_insert_with(fresh);
    let mut memory = memory.map(|memory| *memory);
    if service.latest.spec != decision.spec {
        let holds = TunedFor::of(&service.latest.spec) == TunedFor::of(&decision.spec);
        memory = service.tuner.memory().filter(|_| holds);
        *service = fresh();
    }
    if let Some(memory) = memory {
        service.tuner.restore(memory);
    }
    service.tuner.observe(&decision.step);
    service.steps_since_round += 1;
    service.latest = decision;
    service
}

/// `None` if none is due any more, since the tuner has started afresh.
fn run_round(service: &mut RunningTuner, metrics: &Metrics) -> Option<Tuned> {
    if service.steps_since_round < ROUND_S {
        return None;
    }
    service.steps_since_round = 0;
    let (key, began) = (ServiceKey::of(&service.latest), Instant::now());
    let round = service.tuner.round(service.latest.tuning.as_ref());
    metrics.count_round(&key, began.elapsed(), round.as_ref());
    Some(Tuned {
        key,
        tuned_for: TunedFor::of(&service.latest.spec),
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
    fn a_thread_that_is_behind_gives_each_service_one_round_for_its_backlog() {
        let sample = include_str!("../../common/samples/wire-v1/decision.json");
        let mut sample: serde_json::Value = serde_json::from_str(sample).unwrap();
        let mut decision: Decision = serde_json::from_value(sample["message"].take()).unwrap();
        // With no requests, a round has nothing to simulate.
        decision.step = Default::default();
        let rounds_for = |seconds: u64| {
            let ((tasks, queued), (results, rounds)) =
                (mpsc::channel(1 << 16), mpsc::channel(1 << 16));
            for number in (0..seconds).flat_map(|_| 0..100) {
                let service = Name::sanitized(&format!("s{number}"));
                let decision = Arc::new(Decision { service, ..decision.clone() });
                assert!(tasks.try_send(TunerTask::Observe(decision, None)).is_ok());
            }
            drop(tasks);
            work(queued, &results, &Metrics::default());
            rounds.len()
        };
        assert_eq!([50, 170].map(rounds_for), [100, 100]);
    }

    #[test]
    fn a_panic_costs_only_that_services_tuner() {
        let key =
            |name| ServiceKey { cluster: Name::sanitized("edge"), service: Name::sanitized(name) };
        let (mut running, metrics) = ([(key("a"), 1), (key("b"), 2)].into(), Metrics::default());
        assert!(contained(&mut running, &key("a"), &metrics, |_| panic!("a bug")).is_none());
        assert_eq!((running.into_values().collect(), metrics.tuner_panics.get()), (vec![2], 1));
    }
}
