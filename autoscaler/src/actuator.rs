//! Platforms that hold a replica count, and the task that keeps the main loop from waiting for one.

use std::time::Duration;

use anyhow::anyhow;
use common::message::Decision;
use control::{Input, Target};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::{cluster::LocalCluster, platform::ServiceReplicas};

const CALL_TIMEOUT: Duration = Duration::from_secs(45);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Wishes come each second. An older one is from a main loop that is stuck, and may have lost its lease.
const WISH_KEEPS_FOR: Duration = Duration::from_secs(2);

pub(crate) trait Actuator: Send + 'static {
    const READ_EVERY: Duration;

    /// The replicas as they are, with `Target::desired` set. The driver counts `foreign_writes`.
    fn read(&mut self) -> impl Future<Output = anyhow::Result<Target>> + Send;

    /// False, changing nothing, if the count is no longer `from`, the platform is busy, or the
    /// permit has lapsed.
    fn write(
        &mut self,
        from: u32,
        to: u32,
        permit: WritePermit,
    ) -> impl Future<Output = anyhow::Result<bool>> + Send;
}

/// Ask it just before a change is sent: the calls that lead up to that may outlast the lease.
pub(crate) struct WritePermit(watch::Receiver<Option<Wish>>);

impl WritePermit {
    pub(crate) fn is_valid(&self) -> bool {
        let is_driven = self.0.has_changed().is_ok();
        is_driven && self.0.borrow().is_some_and(|wish| wish.made.elapsed() < WISH_KEEPS_FOR)
    }
}

#[derive(Clone, Copy)]
struct Wish {
    replicas: u32,
    /// The foreign writes that the controller knew of when it decided.
    foreign_writes: u32,
    made: Instant,
}

/// The main loop's end of one service's task. Dropping it ends the task.
pub(crate) struct Driver {
    inputs: mpsc::Receiver<Input>,
    wish: watch::Sender<Option<Wish>>,
    foreign_writes: u32,
    has_answered: bool,
    task: JoinSet<()>,
}

impl Driver {
    pub(crate) fn spawn(actuator: impl Actuator) -> Self {
        let (mut driver, task) = Self::with_task(actuator);
        driver.task.spawn(task.run());
        driver
    }

    fn with_task<A>(actuator: A) -> (Self, DriverTask<A>) {
        let (sender, inputs) = mpsc::channel(4);
        let (wish, wishes) = watch::channel(None);
        let task = DriverTask {
            actuator,
            inputs: sender,
            wishes,
            known: None,
            in_doubt: None,
            foreign_writes: 0,
            refusal: None,
        };
        (Self { inputs, wish, foreign_writes: 0, has_answered: false, task: JoinSet::new() }, task)
    }

    /// `None` withdraws a wish that has not been written yet.
    fn wish(&self, replicas: Option<u32>) {
        let (foreign_writes, made) = (self.foreign_writes, Instant::now());
        self.wish.send_replace(replicas.map(|replicas| Wish { replicas, foreign_writes, made }));
    }
}

impl ServiceReplicas for Driver {
    fn next_input(&mut self) -> Option<Input> {
        let input = self.inputs.try_recv().ok()?;
        self.has_answered = true;
        if let Input::Target(target) = &input {
            self.foreign_writes = target.foreign_writes;
        }
        Some(input)
    }

    fn has_answered(&self) -> bool {
        self.has_answered
    }

    fn apply(&mut self, decision: &Decision, _is_leading: bool, _: &mut LocalCluster) {
        self.wish(decision.writes.then_some(decision.step.verdict.replicas));
    }

    fn withdraw(&mut self) {
        self.wish(None);
    }
}

struct DriverTask<A> {
    actuator: A,
    inputs: mpsc::Sender<Input>,
    wishes: watch::Receiver<Option<Wish>>,
    /// The count that we last read or wrote.
    known: Option<u32>,
    /// A write that failed, and may have been applied all the same.
    in_doubt: Option<u32>,
    foreign_writes: u32,
    refusal: Option<FailedWrite>,
}

/// A failed write. Reads go on meanwhile, and must not make it look mended.
struct FailedWrite {
    replicas: u32,
    text: String,
    pause: Duration,
    retry_at: Instant,
}

async fn in_time<T>(call: impl Future<Output = anyhow::Result<T>>) -> Result<T, String> {
    let late = |_| anyhow!("no answer within {} s", CALL_TIMEOUT.as_secs());
    timeout(CALL_TIMEOUT, call).await.map_err(late).flatten().map_err(|error| format!("{error:#}"))
}

fn longer(pause: Duration) -> Duration {
    (2 * pause).min(LONGEST_PAUSE)
}

impl<A: Actuator> DriverTask<A> {
    async fn run(mut self) {
        let mut pause = A::READ_EVERY;
        while !self.inputs.is_closed() {
            match in_time(self.actuator.read()).await {
                Ok(target) => {
                    pause = A::READ_EVERY;
                    self.follow(target).await;
                }
                Err(text) => {
                    self.tell(Input::TargetError(text)).await;
                    sleep(pause).await;
                    pause = longer(pause);
                }
            }
        }
    }

    async fn tell(&mut self, input: Input) {
        // A closed channel ends `run`.
        let _ = self.inputs.send(input).await;
    }

    /// Passes a reading on, then writes if that is wished before the next one is due.
    async fn follow(&mut self, mut target: Target) {
        let count = target.desired.unwrap_or(target.counts.alive());
        if self.known.replace(count).is_some_and(|known| known != count)
            && self.in_doubt.take() != Some(count)
        {
            self.foreign_writes += 1;
        }
        target.foreign_writes = self.foreign_writes;
        let (foreign_writes, is_ours) = (self.foreign_writes, target.owner.is_none());
        self.tell(Input::Target(target)).await;

        let wished = self.wishes.borrow().map(|wish| wish.replicas);
        self.refusal.take_if(|_| wished.is_none_or(|replicas| replicas == count));
        if let Some(refusal) = &self.refusal {
            self.tell(Input::TargetError(refusal.text.clone())).await;
        }
        let next_read = Instant::now() + A::READ_EVERY;
        let refusal = self.refusal.as_ref();
        let is_due = |wish: &Wish| {
            is_ours
                && wish.replicas != count
                && wish.foreign_writes == foreign_writes
                && wish.made.elapsed() < WISH_KEEPS_FOR
                && refusal.is_none_or(|refusal| {
                    refusal.replicas != wish.replicas || Instant::now() >= refusal.retry_at
                })
        };
        let due = self.wishes.wait_for(|wish| wish.as_ref().is_some_and(is_due));
        let wish =
            tokio::time::timeout_at(next_read, due).await.ok().and_then(|wish| *wish.ok()?);
        if let Some(wish) = wish
            && !self.write(count, wish.replicas).await
        {
            tokio::time::sleep_until(next_read).await;
        }
    }

    async fn write(&mut self, from: u32, to: u32) -> bool {
        match in_time(self.actuator.write(from, to, WritePermit(self.wishes.clone()))).await {
            Ok(true) => {
                (self.known, self.in_doubt, self.refusal) = (Some(to), None, None);
                return true;
            }
            Ok(false) => {}
            Err(text) => {
                let pause = longer(self.refusal.as_ref().map_or(A::READ_EVERY, |last| last.pause));
                let text = format!("cannot set the count to {to}: {text}");
                self.in_doubt = Some(to);
                self.refusal = Some(FailedWrite {
                    replicas: to,
                    text,
                    pause,
                    retry_at: Instant::now() + pause,
                });
            }
        }
        false
    }
}

#[cfg(test)]
mod tests;
