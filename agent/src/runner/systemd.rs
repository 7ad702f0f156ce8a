//! Replicas as instances of a systemd template unit, driven over D-Bus.

use std::time::Duration;

use anyhow::Context;
use common::config::SystemdConfig;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{sleep, timeout};
use zbus::{Connection, DynamicType, OwnedObjectPath, OwnedVariant, Type};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// It can be long, since the gateway notices a dead replica as soon as a connection is refused.
const POLL: Duration = Duration::from_secs(1);
const CHANGE_POLL: Duration = Duration::from_millis(100);

/// Name, description, load state, active state, substate, followed unit, path, job id, job type, job path.
type ListedUnit =
    (String, String, String, String, String, String, OwnedObjectPath, u32, String, OwnedObjectPath);

#[derive(Clone)]
struct Manager {
    is_user: bool,
    connection: std::sync::Arc<tokio::sync::Mutex<Option<Connection>>>,
}

pub(super) struct Template {
    manager: Manager,
    /// The name up to its `@`.
    pub(super) stem: String,
}

pub(super) struct SystemdUnit {
    manager: Manager,
    name: String,
    is_started: bool,
    main_pid: u32,
}

impl Manager {
    /// Connects anew after the bus has been lost.
    async fn call<R: DeserializeOwned + Type>(
        &self,
        path: &str,
        interface: &str,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> anyhow::Result<R> {
        let call = async {
            let mut slot = self.connection.lock().await;
            let connection = match slot.take() {
                Some(connection) => connection,
                None if self.is_user => Connection::session().await?,
                None => Connection::system().await?,
            };
            let reply = connection
                .call_method(Some(SYSTEMD), path, Some(interface), method, arguments)
                .await;
            if matches!(reply, Ok(_) | Err(zbus::Error::MethodError(..))) {
                *slot = Some(connection);
            }
            anyhow::Ok(reply?.body().deserialize()?)
        };
        timeout(CALL_TIMEOUT, call)
            .await
            .context("no answer")
            .flatten()
            .with_context(|| format!("systemd: {method}"))
    }

    async fn ask<R: DeserializeOwned + Type>(
        &self,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> anyhow::Result<R> {
        self.call(
            "/org/freedesktop/systemd1",
            "org.freedesktop.systemd1.Manager",
            method,
            arguments,
        )
        .await
    }

    /// The units that run, or have a job that will change that.
    async fn alive(&self, pattern: &str) -> anyhow::Result<Vec<ListedUnit>> {
        let any_state: &[&str] = &[];
        let mut units: Vec<ListedUnit> =
            self.ask("ListUnitsByPatterns", &(any_state, &[pattern][..])).await?;
        units.retain(|(_, _, _, state, _, _, _, job, ..)| {
            *job != 0 || state != "inactive" && state != "failed"
        });
        Ok(units)
    }
}

impl Template {
    pub(super) fn new(config: &SystemdConfig) -> Self {
        let stem = config.unit.trim_end_matches("@.service").to_owned();
        Self { manager: Manager { is_user: config.user, connection: Default::default() }, stem }
    }

    pub(super) fn instance_name(&self, port: u16) -> String {
        format!("{}@{port}.service", self.stem)
    }

    pub(super) async fn running_ports(&self) -> anyhow::Result<Vec<u16>> {
        let units = self.manager.alive(&format!("{}@*.service", self.stem)).await?;
        let port = |(name, ..): &ListedUnit| {
            name.split_once('@')?.1.strip_suffix(".service")?.parse().ok()
        };
        Ok(units
            .iter()
            .filter(|(_, _, _, state, ..)| state != "deactivating")
            .filter_map(port)
            .collect())
    }

    pub(super) fn unit(&self, name: String, is_started: bool) -> SystemdUnit {
        SystemdUnit { manager: self.manager.clone(), name, is_started, main_pid: 0 }
    }
}

impl SystemdUnit {
    /// Starts the unit if need be, and returns why it ended. `on_pid` hears of its main process.
    pub(super) async fn ended(&mut self, on_pid: impl Fn(u32)) -> String {
        if !std::mem::replace(&mut self.is_started, true)
            && let Err(error) =
                self.manager.ask::<OwnedObjectPath>("StartUnit", &(&self.name, "replace")).await
        {
            return format!("{error:#}");
        }
        loop {
            match self.manager.alive(&self.name).await.map(|mut units| units.pop()) {
                Ok(None) => return format!("it ended; see journalctl -u {}", self.name),
                Ok(Some((.., path, _, _, _))) => {
                    // With `Restart=`, systemd replaces the process by itself.
                    if crate::process_group::group_of(self.main_pid).is_none()
                        && let Some(pid) = self.read_main_pid(&path).await
                    {
                        self.main_pid = pid;
                        on_pid(pid);
                    }
                }
                // While systemd cannot be asked, the replica is taken to be running.
                Err(error) => tracing::debug!("{error:#}"),
            }
            sleep(POLL).await;
        }
    }

    async fn read_main_pid(&self, path: &str) -> Option<u32> {
        let property = ("org.freedesktop.systemd1.Service", "MainPID");
        let value: OwnedVariant = self
            .manager
            .call(path, "org.freedesktop.DBus.Properties", "Get", &property)
            .await
            .ok()?;
        u32::try_from(value).ok().filter(|pid| *pid > 0)
    }

    /// Returns once the unit has stopped, however long systemd is out of reach.
    pub(super) async fn stop(self) {
        let mut is_told = false;
        while !self.manager.alive(&self.name).await.is_ok_and(|units| units.is_empty()) {
            if !is_told {
                let told =
                    self.manager.ask::<OwnedObjectPath>("StopUnit", &(&self.name, "replace")).await;
                is_told =
                    told.inspect_err(|error| tracing::warn!(unit = self.name, "{error:#}")).is_ok();
            }
            sleep(if is_told { CHANGE_POLL } else { CALL_TIMEOUT }).await;
        }
        // A failed instance would stay listed for ever. For any other, this call is refused.
        let _ = self.manager.ask::<()>("ResetFailedUnit", &(&self.name,)).await;
    }
}
