//! `simuscale restart`.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use common::message::Condition;
use coordinator::{Order, view::ServiceView};

use super::client::ServiceSelector;

const POLL: Duration = Duration::from_millis(500);
/// Polls in a row, while the service is not heard or its agents have not taken the order.
const MAX_POLLS_UNHEARD: u32 = 60;

#[derive(clap::Args)]
pub(crate) struct RestartArgs {
    #[command(flatten)]
    target: ServiceSelector,
    /// Return once the order is given; `status` shows how far it has come
    #[arg(long)]
    no_wait: bool,
}

/// Clusters take their turns, so that a bad release is tried in only one.
pub(super) fn run(RestartArgs { target, no_wait }: &RestartArgs) -> anyhow::Result<()> {
    let (api, mut views) = (&target.coordinator, target.find()?);
    let name = |view: &ServiceView| format!("{}/{}", view.cluster, view.service);
    for view in &mut views {
        *view = api.post(view, "orders", &Order::Restart).with_context(|| name(view))?;
        if !no_wait {
            let path = format!("services/{}", name(view));
            *view = follow(view.orders.restart, || api.get(&path)).with_context(|| name(view))?;
        }
    }
    let outcome = if *no_wait { "a restart is ordered" } else { "every replica is new" };
    api.print(&views, || views.iter().map(|view| format!("{}: {outcome}\n", name(view))).collect())
}

fn follow(
    restart: u64,
    ask: impl Fn() -> anyhow::Result<ServiceView>,
) -> anyhow::Result<ServiceView> {
    let (mut polls_unheard, mut told) = (0, None);
    loop {
        let view = ask().context("the restart goes on, but cannot be followed")?;
        let is_heard = !view.stale && view.rps.is_some();
        match view.rollout.filter(|rollout| is_heard && rollout.restart >= restart) {
            Some(rollout) if rollout.is_stopped => bail!(
                "stopped with {} to replace: {}",
                rollout.outdated,
                Condition::RolloutStopped.explanation()
            ),
            Some(rollout) if rollout.outdated == 0 => return Ok(view),
            Some(rollout) => {
                polls_unheard = 0;
                if told.replace(rollout.outdated) != Some(rollout.outdated) {
                    eprintln!("{}/{}: {} to replace", view.cluster, view.service, rollout.outdated);
                }
            }
            None => polls_unheard += 1,
        }
        ensure!(
            polls_unheard < MAX_POLLS_UNHEARD,
            "its agents are not heard; the order is kept, and `simuscale doctor` says what is wrong"
        );
        std::thread::sleep(POLL);
    }
}
