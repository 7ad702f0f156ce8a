//! What every long-running role needs of its process: logs, signals, systemd and the time.

use std::{
    cell::Cell,
    hash::{BuildHasher, RandomState},
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    sync::Arc,
    time::{Instant, SystemTime},
};

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    config::{Config, LiveConfig},
    message::Stamp,
};

/// Logs to standard error at the level in `SIMUSCALE_LOG`, else at `default`.
pub fn init_logging(default: Level) {
    let level =
        std::env::var("SIMUSCALE_LOG").ok().and_then(|text| text.parse().ok()).unwrap_or(default);
    // Libraries stay quiet at any level, since their debug output can hold credentials.
    let ours_only = Targets::new()
        .with_target("simuscale", level)
        .with_target("async_nats", LevelFilter::OFF)
        .with_default(Level::ERROR);
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(format).with(ours_only).init();
}

thread_local! {
    static SURVIVES_PANICS: Cell<bool> = const { Cell::new(false) };
}

/// Ends the process when a task panics outside [`survive_panic`]. Tokio would drop the task, and
/// leave a role that seems alive and does half its work.
pub fn abort_on_panic() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        print(panic);
        if !SURVIVES_PANICS.get() && tokio::runtime::Handle::try_current().is_ok() {
            std::process::abort();
        }
    }));
}

/// Turns a panic into an error, for work that serving and scaling can do without.
pub fn survive_panic<T>(work: impl FnOnce() -> T) -> anyhow::Result<T> {
    let outer = SURVIVES_PANICS.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    SURVIVES_PANICS.set(outer);
    result.map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or(panic.downcast_ref::<&str>().copied());
        anyhow::anyhow!("a bug in SimuScale: {}", text.unwrap_or("a panic"))
    })
}

/// A token that SIGTERM or Ctrl-C cancels.
pub fn shutdown_on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let token = CancellationToken::new();
    let shutdown = token.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("shutting down");
        notify(NotifyState::Stopping);
        shutdown.cancel();
    });
    Ok(token)
}

/// Loads a file, and again on each SIGHUP. A file that has gone bad changes nothing.
pub fn config_reloaded_on_hangup(path: PathBuf) -> anyhow::Result<LiveConfig> {
    let (sender, receiver) = tokio::sync::watch::channel(Arc::new(Config::load(&path)?));
    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match Config::load(&path).and_then(|next| sender.borrow().reloaded(next)) {
                Ok(next) => {
                    sender.send_replace(Arc::new(next));
                    tracing::info!("reloaded the configuration");
                }
                Err(error) => tracing::error!("kept the running configuration: {error:#}"),
            }
        }
    });
    Ok(receiver)
}

impl Config {
    fn reloaded(&self, next: Self) -> anyhow::Result<Self> {
        let fixed = |config: &Self| {
            let mut fixed = Self { services: Vec::new(), ..config.clone() };
            fixed.coordinator.links.clear();
            fixed
        };
        anyhow::ensure!(
            fixed(self) == fixed(&next),
            "only [[service]] and [[coordinator.link]] reload; other changes need a restart"
        );
        Ok(next)
    }
}

/// Tells systemd that the role has started.
pub fn notify_ready() {
    notify(NotifyState::Ready);
}

/// Feeds systemd's watchdog. Call it from the role's main loop, so that a stuck loop is noticed.
pub fn notify_alive() {
    notify(NotifyState::Watchdog);
}

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::debug!(%error, "cannot notify systemd");
    }
}

pub fn unix_s() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0.0, |since| since.as_secs_f64())
}

/// One run of a role: its random identity and its monotonic clock.
#[derive(Clone, Copy, Debug)]
pub struct Boot {
    pub id: u32,
    started: Instant,
}

impl Boot {
    pub fn now() -> Self {
        Self { id: RandomState::new().hash_one(std::process::id()) as u32, started: Instant::now() }
    }

    pub fn uptime_s(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn stamp(&self, sequence: u64) -> Stamp {
        Stamp { boot_id: self.id, sequence, uptime_s: self.uptime_s(), unix_s: unix_s() }
    }
}
