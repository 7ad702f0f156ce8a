//! The coordinator's main loop.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use common::{
    bus::Bus,
    config::{LiveConfig, Secret},
    process, state,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{
    history::History,
    http,
    metrics::Metrics,
    tuning::Tuners,
    world::{SharedWorld, World},
};

/// Runs until `shutdown`.
pub async fn run(config: LiveConfig, bus: Bus, shutdown: CancellationToken) -> anyhow::Result<()> {
    let settings = config.borrow().clone();
    let (options, folder) = (&settings.coordinator, settings.state_dir.join("coordinator"));
    let _lock = state::lock_folder(&folder)?;
    let token = Secret::given_or_read(options.token.as_ref(), options.token_file.as_ref())?;
    anyhow::ensure!(
        token.as_ref().is_none_or(|token| !token.expose().is_empty()),
        "coordinator.token: it is empty; give a long random one"
    );
    let listener = TcpListener::bind(options.listen)
        .await
        .with_context(|| format!("coordinator.listen: cannot listen on {}", options.listen))?;

    let mut registry = common::metrics::registry(&bus);
    let metrics = Arc::new(Metrics::registered_in(&mut registry));
    let (history, history_thread) =
        History::open(folder.join("history.sqlite"), options, metrics.clone())?;
    let (tuners, mut rounds) = Tuners::spawn(metrics.clone());
    let world = SharedWorld::new(World::open(
        &folder,
        config.clone(),
        bus.clone(),
        history.clone(),
        tuners,
        metrics,
    )?);
    let mut deliveries = bus.subscribe(["simuscale.decision.>".to_owned()]);
    tracing::info!("dashboard at http://{}/", listener.local_addr()?);
    let api =
        http::Api::new(world.clone(), history.clone(), registry, token, options.allow_anonymous);
    let server = tokio::spawn(http::serve(listener, api));
    process::notify_ready();

    let mut each_second = tokio::time::interval(Duration::from_secs(1));
    each_second.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = shutdown.cancelled() => break,
            Some(delivery) = deliveries.recv() => { world.lock().receive(&delivery); }
            Some(tuned) = rounds.recv() => world.lock().take_round(tuned),
            _ = each_second.tick() => {
                process::notify_alive();
                world.lock().each_second();
            }
        }
    }
    server.abort();
    let savers = world.lock().finish();
    if let Some((orders, tuning)) = savers {
        tokio::join!(orders.close(), tuning.close());
    }
    tokio::task::spawn_blocking(move || history.close(history_thread)).await?;
    Ok(())
}
