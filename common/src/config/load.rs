//! Reading and checking a configuration file.

use std::{collections::HashSet, path::Path};

use anyhow::{Context, anyhow, bail, ensure};

use super::Config;
use crate::service_time::ServiceTime;

pub(super) const CONFIG_VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 4 << 20;

impl Config {
    /// Reads a file, with `SIMUSCALE_TABLE__KEY` variables over it. Paths are relative to its folder.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            ensure!(path.metadata()?.len() <= MAX_FILE_BYTES, "larger than the limit of 4 MiB");
            let text = std::fs::read_to_string(path)?;
            Self::from_toml(&text, std::path::absolute(path)?.parent().unwrap_or(path))
        };
        read().with_context(|| path.display().to_string())
    }

    /// Like [`Self::load`], for text whose paths are relative to `base`.
    pub fn from_toml(text: &str, base: &Path) -> anyhow::Result<Self> {
        let variables = std::env::vars_os()
            .filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
        Self::parse(text, base, variables)
    }

    fn parse(
        text: &str,
        base: &Path,
        variables: impl Iterator<Item = (String, String)>,
    ) -> anyhow::Result<Self> {
        let overrides = variables
            .filter_map(|(variable, value)| Some((override_key(&variable)?, value)))
            .collect();
        let merged = config::Config::builder()
            .add_source(config::File::from_str(text, config::FileFormat::Toml))
            .add_source(config::Environment::default().separator("__").source(Some(overrides)))
            .build()
            .map_err(|error| anyhow!(without_quoted_source(&error.to_string())))?;
        let mut config: Self = serde_path_to_error::deserialize(merged).map_err(|error| {
            let cause = error.inner().to_string();
            anyhow!("{}: {}", error.path(), cause.split(" for key `").next().unwrap_or(&cause))
        })?;
        config.resolve_paths(base)?;
        config.validate()?;
        Ok(config)
    }

    fn resolve_paths(&mut self, base: &Path) -> anyhow::Result<()> {
        let bus = &mut self.bus;
        let files = [
            &mut bus.credentials_file,
            &mut bus.nkey_file,
            &mut bus.password_file,
            &mut bus.ca_file,
            &mut bus.cert_file,
            &mut bus.key_file,
            &mut self.coordinator.token_file,
            &mut self.autoscaler.record,
        ];
        let of_prometheus = self.prometheus.iter_mut().flat_map(super::PrometheusServer::paths_mut);
        for path in files.into_iter().flatten().chain(of_prometheus).chain([&mut self.state_dir]) {
            *path = base.join(&*path);
        }
        for (index, service) in self.services.iter_mut().enumerate() {
            if let Some(process) = &mut service.process {
                process.dir = base.join(&process.dir);
            }
            if let Some(log) = &mut service.access_log {
                log.path = base.join(&log.path);
            }
            if let Some(balancer) = &mut service.load_balancer {
                (balancer.file, balancer.dir) = (base.join(&balancer.file), base.to_owned());
            }
            let model = service
                .service_time
                .as_ref()
                .map(|text| ServiceTime::resolve(text, base))
                .transpose();
            service.service_time_model =
                model.with_context(|| format!("service[{index}].service_time"))?;
        }
        Ok(())
    }

    /// Names the first bad key, with its remedy.
    pub fn validate(&self) -> anyhow::Result<()> {
        ensure!(
            self.version <= CONFIG_VERSION,
            "version: {} needs a newer SimuScale",
            self.version
        );
        self.bus.servers()?;
        ensure!(
            self.bus.cert_file.is_some() == self.bus.key_file.is_some(),
            "bus.cert_file: give it together with bus.key_file"
        );
        ensure!(
            !self.autoscaler.lease || self.bus.url.is_some(),
            "autoscaler.lease: it needs JetStream; set bus.url"
        );
        ensure!(
            !self.autoscaler.lease || self.kubernetes.is_none(),
            "autoscaler.lease: leave it out, since [kubernetes] elects with a Lease of its own"
        );
        ensure!(
            self.node.cpu.is_none_or(|cores| (1e-3..=1e5).contains(&cores)),
            "node.cpu: give cores, from 0.001"
        );
        ensure!(
            !self.node.address.is_unspecified(),
            "node.address: give an address at which other nodes reach this one"
        );
        let coordinator = &self.coordinator;
        ensure!(
            coordinator.shard < coordinator.shards,
            "coordinator.shard: give 0 to one less than coordinator.shards"
        );
        ensure!(coordinator.retention.0 >= 60.0, "coordinator.retention: give at least 1m");
        ensure!(
            coordinator.max_history_size.0 >= 1 << 20,
            "coordinator.max_history_size: give at least 1Mi"
        );
        ensure!(
            coordinator.listen.ip().is_loopback()
                || coordinator.allow_anonymous
                || coordinator.token.is_some()
                || coordinator.token_file.is_some(),
            "coordinator.listen: {} is not loopback; set coordinator.token_file, or coordinator.allow_anonymous = true",
            coordinator.listen
        );
        let (mut names, mut listeners) = (HashSet::new(), HashSet::new());
        for (index, service) in self.services.iter().enumerate() {
            service.validate().map_err(|problem| anyhow!("service[{index}].{problem}"))?;
            ensure!(
                service.prometheus.is_none() || self.prometheus.is_some(),
                "service[{index}].prometheus: name the server too, with prometheus.url at the top"
            );
            ensure!(
                names.insert(&service.name),
                "service[{index}].name: {} is used twice; rename one",
                service.name
            );
            for earlier in &self.services[..index] {
                let ports = service.ports.as_ref().zip(earlier.ports.as_ref());
                ensure!(
                    ports.is_none_or(|(own, other)| !own.overlaps(other)),
                    "service[{index}].ports: {} has some of them; give each service its own range",
                    earlier.name
                );
                let files = service.load_balancer.as_ref().zip(earlier.load_balancer.as_ref());
                ensure!(
                    files.is_none_or(|(own, other)| own.file != other.file),
                    "service[{index}].load_balancer.file: {} has it too; give each service its own",
                    earlier.name
                );
            }
            if let Some(listen) =
                service.listen.filter(|listen| listen.port() != 0 && !listeners.insert(*listen))
            {
                bail!(
                    "service[{index}].listen: {listen} is used twice; give each service its own port"
                );
            }
        }
        Ok(())
    }
}

/// Other `SIMUSCALE_` variables are not ours to refuse: Kubernetes sets some for a Service of that name.
fn override_key(variable: &str) -> Option<String> {
    let key = variable.strip_prefix("SIMUSCALE_")?.trim_start_matches('_').to_lowercase();
    (key.contains("__") || key == "state_dir" || key == "cluster").then_some(key)
}

/// A syntax error quotes its line, which may hold a password.
fn without_quoted_source(message: &str) -> String {
    let is_quote = |line: &str| {
        line.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|')
    };
    message
        .lines()
        .filter(|line| !line.is_empty() && !is_quote(line))
        .collect::<Vec<_>>()
        .join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVICE: &str = "[[service]]\nname = 'api'\nslo = { latency = '400ms' }\n";

    fn parse(text: &str, variables: &[(&str, &str)]) -> anyhow::Result<Config> {
        Config::parse(
            text,
            Path::new("/etc/app"),
            variables.iter().map(|(key, value)| (key.to_string(), value.to_string())),
        )
    }

    #[test]
    fn variables_override_the_file_and_paths_follow_it() {
        let variables = [
            ("SIMUSCALE_BUS__URL", "nats://127.0.0.1:1"),
            ("SIMUSCALE_NODE__CPU", "2.5"),
            ("SIMUSCALE_PORT", "x"),
        ];
        let config = parse(
            &format!("{SERVICE}process = {{ command = ['a'], env = {{ MixedCase = '1' }} }}"),
            &variables,
        )
        .unwrap();
        assert_eq!(config.bus.url.unwrap().expose(), "nats://127.0.0.1:1");
        assert_eq!(config.node.cpu, Some(2.5));
        assert_eq!(config.state_dir, Path::new("/etc/app/state"));
        assert!(config.services[0].process.as_ref().unwrap().env.contains_key("MixedCase"));
    }

    #[test]
    fn a_refusal_names_the_key_and_the_remedy() {
        for (tail, key, remedy) in [
            ("replicas = { mxa = 3 }", "service[0].replicas.mxa", "`max`"),
            ("timeout = 30", "service[0].timeout", "with a unit"),
            ("replicas = { min = 5, max = 3 }", "service[0].replicas.min", "at most replicas.max"),
            ("replicas = { min = 0 }", "service[0].replicas.min", "needs a gateway"),
            ("[coordinator]\nlisten = '0.0.0.0:9090'", "coordinator.listen", "token_file"),
        ] {
            let message = format!("{:#}", parse(&format!("{SERVICE}{tail}"), &[]).unwrap_err());
            assert!(message.starts_with(key) && message.contains(remedy), "{message}");
        }
    }

    #[test]
    fn an_objective_is_on_requests_or_on_seconds_and_never_both() {
        let read = |keys: &str| {
            parse(&SERVICE.replace("'400ms'", &format!("'400ms', {keys}")), &[])
                .map(|config| config.services[0].spec().unwrap().objective_text())
                .unwrap_or_else(|error| format!("{error:#}"))
        };
        for (keys, expected) in [
            ("target = '99.9%'", "99.9% of requests within 400ms over 30d"),
            ("target = '98 %', window = '1h'", "98% of requests within 400ms over 1h"),
            ("percentile = 99", "p99 within 400ms (budget 5%)"),
            ("target = '99%', budget = '1%'", "service[0].slo.target: it counts requests"),
            ("target = '99%', percentile = 95", "service[0].slo.target: it counts requests"),
            ("window = '7d'", "service[0].slo.window: it belongs to a target"),
            ("target = '100%'", "service[0].slo.target: give 1% to"),
            ("target = 0.99", "service[0].slo.target: \"0.99\" is not a percentage"),
            ("target = '99%', window = '1m'", "service[0].slo.window: give 10m"),
        ] {
            assert!(read(keys).starts_with(expected), "{keys}: {}", read(keys));
        }
    }

    #[test]
    fn no_message_repeats_a_password() {
        for text in ["[bus]\npassword = \"hunter2", "[bus]\nurl = 'http://u:hunter2@h:x'"] {
            let message = format!("{:#}", parse(text, &[]).unwrap_err());
            assert!(!message.contains("hunter2"), "{message}");
        }
        assert!(
            !format!("{:?}", parse("[bus]\npassword = 'hunter2'", &[]).unwrap())
                .contains("hunter2")
        );
    }
}
