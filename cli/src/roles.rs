//! Running roles in this process.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use common::{bus::Bus, config::LiveConfig, process};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    Agent,
    Autoscaler,
    Coordinator,
}

impl Role {
    pub(crate) const ALL: [Self; 3] = [Self::Coordinator, Self::Autoscaler, Self::Agent];

    fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Autoscaler => "autoscaler",
            Self::Coordinator => "coordinator",
        }
    }
}

/// Runs until SIGTERM or Ctrl-C.
pub(crate) fn run(path: PathBuf, roles: &[Role]) -> anyhow::Result<()> {
    process::init_logging(tracing::Level::INFO);
    process::abort_on_panic();
    tokio::runtime::Runtime::new()?.block_on(async {
        let config = process::config_reloaded_on_hangup(path.clone())?;
        let bus = config.borrow().bus.clone();
        let name = if let [only] = roles { only.name() } else { "up" };
        ensure!(bus.url.is_some() || roles.len() > 1, "{}: bus.url: the {name} needs NATS to reach the other roles; set it, or use `simuscale up`", path.display());
        let bus = Bus::open(&bus, &format!("simuscale-{name}")).await?;
        run_together(config, bus, roles, process::shutdown_on_signal()?).await
    })
}

/// When one role fails, the others are shut down in good order.
pub(crate) async fn run_together(
    config: LiveConfig,
    bus: Bus,
    roles: &[Role],
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let mut running = JoinSet::new();
    for &role in roles {
        let (config, bus, shutdown) = (config.clone(), bus.clone(), shutdown.clone());
        running.spawn(async move {
            match role {
                Role::Agent => agent::run(config, bus, shutdown).await,
                Role::Autoscaler => autoscaler::run(config, bus, shutdown).await,
                Role::Coordinator => coordinator::run(config, bus, shutdown).await,
            }
            .context(role.name())
        });
    }
    let mut result = Ok(());
    while let Some(ended) = running.join_next().await {
        shutdown.cancel();
        result = result.and(ended.map_err(anyhow::Error::from).flatten());
    }
    bus.flush().await;
    result
}
