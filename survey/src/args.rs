//! The flags of `simuscale survey`.

use std::path::PathBuf;

use common::units::{Seconds, Share};
use prometheus::{PrometheusServer, is_name};

const SERVER: &str = "Reaching the server";

#[derive(clap::Args)]
pub struct SurveyArgs {
    /// The address of Prometheus, Thanos, Mimir or VictoriaMetrics, with any path prefix
    #[arg(long, value_name = "URL")]
    prometheus: String,
    /// How much history to read
    #[arg(long, default_value = "7d", value_parser = history_length)]
    pub(crate) since: Seconds,
    /// Only this namespace; repeat it for several
    #[arg(long = "namespace", short, value_name = "NAME")]
    pub(crate) namespaces: Vec<String>,
    /// Every service's latency objective, such as 300ms [default: each keeps today's latency]
    #[arg(long)]
    pub(crate) slo: Option<Seconds>,
    /// The share of requests that must succeed within it [default: 99%]
    #[arg(long)]
    pub(crate) target: Option<Share>,
    /// CSV with service (NAMESPACE/NAME), latency and target. Services that it lacks go by the flags
    #[arg(long, value_name = "FILE")]
    pub(crate) objectives: Option<String>,
    /// What a requested core costs for an hour, such as 0.035
    #[arg(long, value_name = "PRICE", value_parser = price)]
    pub(crate) cpu_price: Option<f64>,
    /// What a requested GiB costs for an hour, such as 0.005
    #[arg(long, value_name = "PRICE", value_parser = price)]
    pub(crate) memory_price: Option<f64>,
    /// Write a page with charts
    #[arg(long, value_name = "FILE.html")]
    pub(crate) report: Option<PathBuf>,
    /// Write each service's traffic, model, backtest command and LatencyScaler into this folder
    #[arg(long, value_name = "FOLDER")]
    pub(crate) out: Option<PathBuf>,
    /// Run `auto` itself on every request of the history, which takes minutes for each service
    #[arg(long)]
    pub(crate) exact: bool,
    /// More names of histograms, as TOML
    #[arg(long, value_name = "FILE")]
    pub(crate) conventions: Option<PathBuf>,
    /// The same seed gives the same result
    #[arg(long, default_value = "1")]
    pub(crate) seed: u64,
    /// Print one JSON document
    #[arg(long)]
    pub(crate) json: bool,

    /// Only series with this label, such as cluster=prod; repeat it for several
    #[arg(long = "match", value_name = "LABEL=VALUE", value_parser = label, help_heading = SERVER)]
    pub(crate) labels: Vec<(String, String)>,
    /// Such as "X-Scope-OrgID: shop"; repeat it for several
    #[arg(long = "header", value_name = "NAME: VALUE", value_parser = header, help_heading = SERVER)]
    headers: Vec<(String, String)>,
    /// A bearer token
    #[arg(long, env = "PROMETHEUS_TOKEN", hide_env_values = true, help_heading = SERVER)]
    token: Option<String>,
    /// A file with a bearer token
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    token_file: Option<PathBuf>,
    /// For a basic login
    #[arg(long, help_heading = SERVER)]
    user: Option<String>,
    /// The user's password
    #[arg(long, env = "PROMETHEUS_PASSWORD", hide_env_values = true, help_heading = SERVER)]
    password: Option<String>,
    /// The authorities to trust, in place of the public ones
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    ca_file: Option<PathBuf>,
    /// For each query
    #[arg(long, default_value = "30s", help_heading = SERVER)]
    timeout: Seconds,
    /// Advise even on answers that the server marks as partial
    #[arg(long, help_heading = SERVER)]
    pub(crate) allow_partial: bool,
}

impl SurveyArgs {
    pub(crate) fn server(&self) -> PrometheusServer {
        let mut server = PrometheusServer::default();
        server.url = self.prometheus.clone().into();
        server.ca_file = self.ca_file.clone();
        server.token = self.token.clone().filter(|_| self.token_file.is_none()).map(Into::into);
        server.token_file = self.token_file.clone();
        server.user = self.user.clone();
        server.password = self.password.clone().map(Into::into);
        server.headers =
            self.headers.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
        server.timeout = self.timeout;
        server
    }
}

fn history_length(text: &str) -> Result<Seconds, String> {
    let length: Seconds = text.parse()?;
    let is_in_range = (1_800.0..=93.0 * 86_400.0).contains(&length.0);
    is_in_range.then_some(length).ok_or("give 30m to 93d".to_owned())
}

fn price(text: &str) -> Result<f64, String> {
    let price = text.trim().parse().ok().filter(|price| (0.0..=1e9).contains(price));
    price.ok_or("give a number without a currency, such as 0.035".to_owned())
}

fn label(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(name, _)| is_name(name.trim()));
    let (name, value) = pair.ok_or("write it as LABEL=VALUE, such as cluster=prod")?;
    Ok((name.trim().to_owned(), value.trim().trim_matches('"').to_owned()))
}

fn header(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once([':', '=']).ok_or("write it as \"NAME: VALUE\"")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
