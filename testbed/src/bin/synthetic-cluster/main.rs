//! A cluster's agents in one process, for benchmarks: they follow assignments, and report drawn requests.

mod gateway;
mod service;

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use clap::Parser;
use common::{
    Name,
    bus::Bus,
    config::BusConfig,
    message::{Assignment, NodeReport, Stamp},
    metrics,
    process::Boot,
};
use rand::{SeedableRng, rngs::SmallRng, seq::SliceRandom};

use service::{Service, USAGE};

const SLICES_A_SECOND: usize = 20;

#[derive(Parser)]
struct Args {
    #[arg(long)]
    nats: String,
    /// Where /metrics counts the messages that were sent and dropped
    #[arg(long)]
    listen: SocketAddr,
    #[arg(long)]
    cluster: Name,
    #[arg(long)]
    nodes: usize,
    /// Services are named s0, s1 and so on, from this number
    #[arg(long)]
    first_service: usize,
    #[arg(long)]
    services: usize,
    #[arg(long)]
    nodes_per_service: usize,
    #[arg(long)]
    mean_rps: f64,
}

/// What sends one message each second.
enum Sender {
    Node(Name),
    Service { service: Name, node: Name },
}

fn heartbeat(cluster: &Name, node: &Name, stamp: Stamp) -> NodeReport {
    NodeReport {
        cluster: cluster.clone(),
        node: node.clone(),
        stamp,
        cpu_cores: 4.0,
        memory_bytes: 8 << 30,
        max_replicas: None,
        usage: USAGE,
        labels: [("zone".to_owned(), "a".to_owned())].into(),
        refused_publishes: 0,
        leaving: false,
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let config = BusConfig { url: Some(args.nats.into()), ..BusConfig::default() };
    let bus = Bus::open(&config, "synthetic-cluster").await?;
    metrics::serve(args.listen, metrics::registry(&bus), || true).await?;
    let mut assignments = bus.subscribe([format!("simuscale.control.{}.replicas.*", args.cluster)]);

    let node =
        |number: usize| Name::sanitized(&format!("{}-n{}", args.cluster, number % args.nodes));
    let mut senders: Vec<_> = (0..args.nodes).map(node).map(Sender::Node).collect();
    let mut services = BTreeMap::new();
    for number in args.first_service..args.first_service + args.services {
        let name = Name::sanitized(&format!("s{number}"));
        let nodes = (number * args.nodes_per_service..).take(args.nodes_per_service).map(node);
        senders.extend(nodes.clone().map(|node| Sender::Service { service: name.clone(), node }));
        let service =
            Service::new(args.cluster.clone(), name.clone(), number, nodes, args.mean_rps);
        services.insert(name, service);
    }
    // Real agents' seconds begin at unrelated moments.
    senders.shuffle(&mut SmallRng::seed_from_u64(1));

    while !bus.is_connected() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let boot = Boot::now();
    let mut slices = tokio::time::interval(Duration::from_secs(1) / SLICES_A_SECOND as u32);
    for slice in 0.. {
        slices.tick().await;
        while let Ok(delivery) = assignments.try_recv() {
            if let Some(assignment) = bus.decode::<Assignment>(&delivery)
                && let Some(service) = services.get_mut(&assignment.service)
            {
                service.follow(boot.uptime_s(), &assignment);
            }
        }
        let (second, turn) = (slice / SLICES_A_SECOND, slice % SLICES_A_SECOND);
        let uptime_s = slice as f64 / SLICES_A_SECOND as f64;
        let stamp = Stamp { uptime_s, ..boot.stamp(second as u64 + 1) };
        for sender in senders.iter().skip(turn).step_by(SLICES_A_SECOND) {
            match sender {
                Sender::Node(node) => bus.publish(&heartbeat(&args.cluster, node, stamp)),
                Sender::Service { service, node } => {
                    if let Some(service) = services.get_mut(service) {
                        bus.publish(&service.report(node, stamp));
                    }
                }
            }
            // Lets the bus send, also while slices that are late follow each other.
            tokio::task::consume_budget().await;
        }
    }
    Ok(())
}
