//! The coordinator's main loop.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use common::{
    bus::Bus,
    config::{LiveConfig, Secret},
    process, state,
};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    coordinator::{CoordinatorState, SharedCoordinatorState, StateFiles},
    history::History,
    http,
    metrics::Metrics,
    outlets::Outlets,
    recall::Recall,
    tuning::Tuners,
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
    let (history, history_file) =
        History::new(folder.join("history.sqlite"), options, metrics.clone());
    let (recall, mut answers) = Recall::spawn(history.clone());
    let (tuners, mut rounds) = Tuners::spawn(metrics.clone());
    let (filters, mut deliveries) = bus.subscribe_later();
    let outlets = Outlets::new(bus.clone(), history.clone(), recall, metrics.clone());
    let coordinator = SharedCoordinatorState::new(CoordinatorState::new(
        config.clone(),
        outlets,
        tuners,
        filters,
    ));
    tracing::info!("dashboard at http://{}/", listener.local_addr()?);
    let api = http::Api::new(coordinator.clone(), registry, token, options.allow_anonymous);
    // It answers while the files are read.
    let server = AbortOnDropHandle::new(tokio::spawn(http::serve(listener, api)));
    let open = move || anyhow::Ok((history_file.open()?, StateFiles::open(&folder)?));
    let (history_thread, files) = tokio::task::spawn_blocking(open).await??;
    coordinator.lock().start(files);
    process::notify_ready();

    let mut each_second = tokio::time::interval(Duration::from_secs(1));
    each_second.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = shutdown.cancelled() => break,
            Some(delivery) = deliveries.recv() => { coordinator.lock().receive(&delivery); }
            Some(recalled) = answers.recv() => coordinator.lock().take_recalled(recalled),
            Some(tuned) = rounds.recv() => {
                if process::survive_panic(|| coordinator.lock().take_round(tuned)).is_err() {
                    metrics.tuner_panics.inc();
                }
            }
            _ = each_second.tick() => {
                process::notify_alive();
                let mut coordinator = coordinator.lock();
                let now_s = coordinator.outlets.boot.uptime_s();
                coordinator.each_second(now_s);
            }
        }
    }
    server.abort();
    let files = coordinator.lock().finish();
    if let Some(files) = files {
        files.close().await;
    }
    tokio::task::spawn_blocking(move || history.close(history_thread)).await?;
    Ok(())
}
