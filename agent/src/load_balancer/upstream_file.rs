//! The text of an nginx `upstream` or an HAProxy `backend`.

use std::{collections::BTreeSet, net::SocketAddr};

use common::{
    Name,
    config::{LoadBalancerConfig, LoadBalancerKind},
    spec::Balancer,
};

const HEADER: &str = "# Written by SimuScale, which overwrites any change.";

pub(super) fn render(
    config: &LoadBalancerConfig,
    service: &Name,
    balancer: Balancer,
    replicas: &BTreeSet<SocketAddr>,
) -> String {
    let with_options =
        |server: String| format!("{server} {}", config.server_options).trim_end().to_owned();
    let options = config.options.iter().map(|line| line.trim().trim_end_matches(';').to_owned());
    match config.kind {
        LoadBalancerKind::Nginx => {
            let method = match balancer {
                Balancer::RoundRobin => None,
                Balancer::Random => Some("random"),
                Balancer::LeastOutstanding | Balancer::SharedQueue => Some("least_conn"),
            };
            // Without a shared zone, each worker would balance only its own requests.
            let mut lines = vec![format!("zone simuscale_{service} 1m")];
            lines.extend(method.map(str::to_owned));
            lines.extend(replicas.iter().map(|address| with_options(format!("server {address}"))));
            // nginx refuses an upstream that has no server.
            lines.extend(replicas.is_empty().then(|| "server 127.0.0.1:1 down".to_owned()));
            let body: String =
                lines.into_iter().chain(options).map(|line| format!("    {line};\n")).collect();
            format!("{HEADER}\nupstream {service} {{\n{body}}}\n")
        }
        LoadBalancerKind::Haproxy => {
            let method = match balancer {
                Balancer::RoundRobin => "roundrobin",
                Balancer::Random => "random(1)",
                Balancer::LeastOutstanding | Balancer::SharedQueue => "leastconn",
            };
            let server = |address: &SocketAddr| {
                with_options(format!("server {}:{} {address}", address.ip(), address.port()))
            };
            let lines =
                ["mode http".to_owned(), format!("balance {method}")].into_iter().chain(options);
            let body: String = lines
                .chain(replicas.iter().map(server))
                .map(|line| format!("    {line}\n"))
                .collect();
            format!("{HEADER}\nbackend {service}\n{body}")
        }
    }
}

/// Whether this is a file that may be overwritten.
pub(super) fn is_ours(text: &str) -> bool {
    text.starts_with(HEADER) || text.trim().is_empty()
}
