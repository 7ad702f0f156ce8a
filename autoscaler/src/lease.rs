//! The lease of `control::leadership`, on any register with compare-and-set.

mod jetstream;
mod register;

use std::time::Duration;

use common::process::Boot;
use control::leadership::LeaseClaim;
use tokio::{sync::watch, task::JoinHandle, time::timeout};
use tokio_util::sync::CancellationToken;

pub(crate) use jetstream::LeaseBucket;
pub(crate) use register::Register;

const RENEW_EVERY: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct LeaderLease {
    claim: watch::Receiver<LeaseClaim>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl LeaderLease {
    pub(crate) fn contend(register: impl Register, boot: Boot) -> Self {
        let (sender, claim) = watch::channel(LeaseClaim::default());
        let stop = CancellationToken::new();
        Self { claim, task: tokio::spawn(contend(register, boot, sender, stop.clone())), stop }
    }

    pub(crate) fn is_held(&self, now_s: f64) -> bool {
        self.claim.borrow().is_held(now_s)
    }

    pub(crate) async fn release(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

async fn contend<R: Register>(
    mut register: R,
    boot: Boot,
    published: watch::Sender<LeaseClaim>,
    stop: CancellationToken,
) {
    let (mut claim, mut has_warned) = (LeaseClaim::default(), false);
    loop {
        let renewal = timeout(REQUEST_TIMEOUT, try_to_hold(&mut register, &mut claim, boot));
        match renewal.await.map_err(anyhow::Error::from).flatten() {
            Ok(()) => has_warned = false,
            Err(_) if has_warned => {}
            Err(error) => {
                tracing::warn!("cannot reach the lease: {error}; {}", R::REMEDY);
                has_warned = true;
            }
        }
        published.send_replace(claim);
        if timeout(RENEW_EVERY, stop.cancelled()).await.is_ok() {
            break;
        }
    }
    if claim.is_held(boot.uptime_s()) {
        let _ = timeout(REQUEST_TIMEOUT, register.write(false)).await;
    }
}

async fn try_to_hold(
    register: &mut impl Register,
    claim: &mut LeaseClaim,
    boot: Boot,
) -> anyhow::Result<()> {
    let asked_s = boot.uptime_s();
    let (revision, is_open) = register.read().await?;
    if claim.may_write(boot.uptime_s(), revision, is_open) && register.write(true).await? {
        claim.wrote(asked_s);
    }
    Ok(())
}
