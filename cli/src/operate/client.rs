//! The coordinator's API, from the terminal.

use std::time::Duration;

use anyhow::{Context, bail};
use common::https;
use coordinator::view::ServiceView;
use serde::{Serialize, de::DeserializeOwned};
use ureq::{Body, http::Response};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub(crate) struct Coordinator {
    /// The coordinator; its token, if it has one, goes in SIMUSCALE_TOKEN
    #[arg(
        long = "coordinator",
        value_name = "URL",
        env = "SIMUSCALE_COORDINATOR",
        default_value = "http://127.0.0.1:9090"
    )]
    pub(super) url: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct ServiceSelector {
    /// NAME or CLUSTER/NAME; may be left out if there is only one
    pub(super) service: Option<String>,
    #[command(flatten)]
    pub(super) coordinator: Coordinator,
}

fn authorization() -> String {
    format!("Bearer {}", std::env::var("SIMUSCALE_TOKEN").unwrap_or_default().trim())
}

impl Coordinator {
    fn address(&self, path: &str) -> String {
        let scheme = if self.url.contains("://") { "" } else { "http://" };
        format!("{scheme}{}/api/v1/{path}", self.url.trim_end_matches('/'))
    }

    pub(super) fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.read(
            https::client(TIMEOUT)
                .get(self.address(path))
                .header("Authorization", authorization())
                .call(),
        )
    }

    pub(super) fn post<T: DeserializeOwned>(
        &self,
        to: &ServiceView,
        route: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        let address = self.address(&format!("services/{}/{}/{route}", to.cluster, to.service));
        self.read(
            https::client(TIMEOUT)
                .post(address)
                .header("Authorization", authorization())
                .send_json(body),
        )
    }

    fn read<T: DeserializeOwned>(
        &self,
        response: Result<Response<Body>, ureq::Error>,
    ) -> anyhow::Result<T> {
        let mut response = response.with_context(|| {
            format!("cannot reach the coordinator at {}; start it, or pass --coordinator", self.url)
        })?;
        let status = response.status();
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES);
        match status.as_u16() {
            200..300 => body
                .read_json()
                .with_context(|| format!("{} does not answer as a coordinator", self.url)),
            401 => bail!("the coordinator wants its token: set SIMUSCALE_TOKEN"),
            _ => {
                let answer: serde_json::Value = body.read_json().unwrap_or_default();
                bail!(
                    "{}",
                    answer["error"]
                        .as_str()
                        .map_or(format!("{} answered {status}", self.url), output::printable)
                )
            }
        }
    }

    /// Prints `value` as JSON if that was asked for, and else `text`.
    pub(super) fn print(
        &self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        output::print_result(self.json, value, &text())
    }
}

impl ServiceSelector {
    /// The service in each cluster that matches.
    pub(super) fn find(&self) -> anyhow::Result<Vec<ServiceView>> {
        let all: Vec<ServiceView> = self.coordinator.get("services")?;
        let full_name = |view: &ServiceView| format!("{}/{}", view.cluster, view.service);
        let is_named = |view: &&ServiceView| {
            self.service
                .as_ref()
                .is_none_or(|name| *name == *view.service || *name == full_name(view))
        };
        let found: Vec<ServiceView> = all.iter().filter(is_named).cloned().collect();
        if all.is_empty() {
            bail!("the coordinator has heard of no service yet; try `simuscale doctor`");
        }
        if found.is_empty() || found.iter().any(|view| view.service != found[0].service) {
            bail!(
                "name one of these services: {}",
                all.iter().map(full_name).collect::<Vec<_>>().join(", ")
            );
        }
        Ok(found)
    }
}
