//! The thread that runs every service's tuning rounds, away from the bus and the API.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc as blocking},
    time::Instant,
};

use common::{
    message::{Decision, Tuning},
    spec::ServiceSpec,
};
use serde::{Deserialize, Serialize};
use sim::tuner::{Memory, ROUND_S, Round, Tuner, Twin};
use tokio::sync::mpsc;

use crate::{metrics::Metrics, service::Change, world::Key};

const QUEUE_DECISIONS: usize = 16_384;
const QUEUE_ROUNDS: usize = 1_024;

/// What a restarted coordinator knows of a service's tuning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Remembered {
    pub(crate) memory: Option<Memory>,
    pub(crate) last_change: Option<Change>,
    /// Earlier thresholds to roll back to, oldest first.
    pub(crate) earlier: Vec<Tuning>,
    /// The last decision in history, by boot id and sequence.
    pub(crate) stored_through: Option<(u32, u64)>,
}

pub(crate) struct Tuned {
    pub(crate) key: Key,
    pub(crate) round: Option<Round>,
    pub(crate) twin: Option<Twin>,
    pub(crate) memory: Option<Memory>,
}

enum Task {
    Observe(Arc<Decision>, Option<Box<Memory>>),
    Forget(Key),
}

pub(crate) struct Tuners {
    tasks: blocking::SyncSender<Task>,
    metrics: Arc<Metrics>,
}

struct Running {
    tuner: Tuner,
    spec: ServiceSpec,
    steps: u64,
}

impl Tuners {
    pub(crate) fn spawn(metrics: Arc<Metrics>) -> (Self, mpsc::Receiver<Tuned>) {
        let (tasks, queued) = blocking::sync_channel(QUEUE_DECISIONS);
        let (results, rounds) = mpsc::channel(QUEUE_ROUNDS);
        let counted = metrics.clone();
        std::thread::spawn(move || {
            let mut running = BTreeMap::new();
            for task in queued {
                let tuned = match task {
                    Task::Observe(decision, memory) => {
                        observe(&mut running, &decision, memory, &counted)
                    }
                    Task::Forget(key) => running.remove(&key).and(None),
                };
                if tuned.is_some_and(|tuned| results.blocking_send(tuned).is_err()) {
                    break;
                }
            }
        });
        (Self { tasks, metrics }, rounds)
    }

    /// `memory` is for a service's first decision.
    pub(crate) fn observe(&self, decision: Arc<Decision>, memory: Option<Memory>) {
        self.send(Task::Observe(decision, memory.map(Box::new)));
    }

    pub(crate) fn forget(&self, key: Key) {
        self.send(Task::Forget(key));
    }

    fn send(&self, task: Task) {
        if self.tasks.try_send(task).is_err() {
            self.metrics.untuned_decisions.inc();
        }
    }
}

fn observe(
    running: &mut BTreeMap<Key, Running>,
    decision: &Decision,
    memory: Option<Box<Memory>>,
    metrics: &Metrics,
) -> Option<Tuned> {
    let key = (decision.cluster.clone(), decision.service.clone());
    let fresh = || Running {
        tuner: Tuner::new(&decision.spec, decision.stamp.boot_id.into()),
        spec: decision.spec.clone(),
        steps: 0,
    };
    let service = running.entry(key.clone()).or_insert_with(fresh);
    let mut memory = memory.map(|memory| *memory);
    if service.spec != decision.spec {
        // Scores and the budget left hold only for the objective under which they were earned.
        memory =
            service.tuner.memory().filter(|_| service.spec.objective == decision.spec.objective);
        *service = fresh();
    }
    memory.into_iter().for_each(|memory| service.tuner.restore(memory));
    service.tuner.observe(&decision.step);
    service.steps += 1;
    if !service.steps.is_multiple_of(ROUND_S) {
        return None;
    }
    let began = Instant::now();
    let round = service.tuner.round(decision.tuning.as_ref());
    metrics.count_round(&key, began.elapsed(), round.as_ref());
    Some(Tuned { key, round, twin: service.tuner.twin().cloned(), memory: service.tuner.memory() })
}
