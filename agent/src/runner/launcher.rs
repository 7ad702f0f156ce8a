//! The two ways to run a replica, as a process or as a systemd unit, behind one interface.

use std::{hash::Hasher, net::SocketAddr, path::PathBuf};

use common::{
    Name,
    config::{ProcessConfig, ServiceConfig},
};

use super::{
    process::{self, Process},
    record::{Kind, Record},
    systemd::{SystemdUnit, Template},
};
use crate::{local_node::LocalNode, process_group};

pub(super) enum Launcher {
    Process { config: ProcessConfig, folder: PathBuf },
    Systemd(Template),
}

pub(super) enum Instance {
    Process(Process),
    Unit(SystemdUnit),
}

/// A launcher, and the ports of its units that run already.
pub(crate) struct Prepared(Launcher, Vec<u16>);

impl Launcher {
    pub(super) async fn prepare(
        config: &ServiceConfig,
        host: &LocalNode,
    ) -> anyhow::Result<Option<Prepared>> {
        if let Some(systemd) = &config.systemd {
            let template = Template::new(systemd);
            let ports = template.running_ports().await?;
            return Ok(Some(Prepared(Self::Systemd(template), ports)));
        }
        let launcher = |config| Self::Process { config, folder: host.folder.clone() };
        Ok(config.process.clone().map(|config| Prepared(launcher(config), Vec::new())))
    }

    /// A digest of the command or unit. Replicas that were started under another are replaced.
    pub(super) fn recipe(&self) -> u64 {
        let mut digest = fnv::FnvHasher::default();
        let mut add = |text: &str| {
            digest.write(text.as_bytes());
            digest.write_u8(0);
        };
        match self {
            Self::Process { config, .. } => {
                add(&config.dir.to_string_lossy());
                let variables = config.env.iter().flat_map(|(name, value)| [name, value]);
                config.command.iter().chain(variables).for_each(|text| add(text));
            }
            Self::Systemd(template) => add(&template.stem),
        }
        digest.finish()
    }

    fn record(
        &self,
        service: &Name,
        owner: &Name,
        address: SocketAddr,
        pid: Option<u32>,
        kind: Kind,
    ) -> Record {
        Record {
            service: service.clone(),
            owner: owner.clone(),
            address,
            recipe: self.recipe(),
            restart: None,
            is_draining: false,
            pid,
            kind,
        }
    }

    pub(super) fn start(
        &self,
        service: &Name,
        owner: &Name,
        address: SocketAddr,
    ) -> anyhow::Result<(Record, Instance)> {
        let (pid, kind, instance) = match self {
            Self::Process { config, folder } => {
                let process = Process::spawn(config, address, folder, service)?;
                let started_unix_s = process_group::started_unix_s(process.pid).unwrap_or_default();
                (Some(process.pid), Kind::Process { started_unix_s }, Instance::Process(process))
            }
            Self::Systemd(template) => {
                let name = template.instance_name(address.port());
                (
                    None,
                    Kind::Unit { name: name.clone() },
                    Instance::Unit(template.unit(name, false)),
                )
            }
        };
        Ok((self.record(service, owner, address, pid, kind), instance))
    }
}

impl Prepared {
    /// The replicas on record, and any instance of the template that is not.
    pub(super) fn adopt(
        self,
        mut found: Vec<Record>,
        config: &ServiceConfig,
        host: &LocalNode,
    ) -> (Launcher, Vec<(Record, Instance)>) {
        let Self(launcher, ports) = self;
        if let Launcher::Systemd(template) = &launcher {
            let recipe = launcher.recipe();
            found
                .retain(|record| record.recipe != recipe || ports.contains(&record.address.port()));
            found.extend(ports.into_iter().map(|port| {
                let kind = Kind::Unit { name: template.instance_name(port) };
                launcher.record(
                    &config.name,
                    &host.cluster,
                    (host.address, port).into(),
                    None,
                    kind,
                )
            }));
        }
        let instance = |record: &Record| match (&record.kind, &launcher) {
            (Kind::Process { .. }, _) => Some(Instance::Process(Process::adopt(
                record.pid?,
                process::log_path(&host.folder, &config.name),
            ))),
            (Kind::Unit { name }, Launcher::Systemd(template)) => {
                Some(Instance::Unit(template.unit(name.clone(), true)))
            }
            (Kind::Unit { name }, Launcher::Process { .. }) => {
                tracing::warn!("{name} is no longer this service's; stop it with systemctl");
                None
            }
        };
        let running = found
            .into_iter()
            .filter_map(|record| instance(&record).map(|instance| (record, instance)))
            .collect();
        (launcher, running)
    }
}
