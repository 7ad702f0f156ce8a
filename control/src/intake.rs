//! Merges agents' reports into one observation a second. Missing, stale and zero stay apart.

mod clumps;
mod histogram;
mod ledger;
mod refusals;
mod reporter;
mod routes;
mod spread;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use common::{
    Name,
    message::{Coarse, Cpu, Observation, PHASES, ReplicaState, Report, Sight, Source},
    spec::ServiceSpec,
};
use serde::{Deserialize, Serialize};

use histogram::HistogramIntake;
pub use histogram::{HistogramReading, MAX_SCRAPE_INTERVAL_S};
pub use ledger::WindowLedger;
use reporter::Reporter;
pub(crate) use reporter::Timeline;
use routes::RouteLedger;

use crate::{Rejection, Target};

const MAX_REPORTERS: usize = 100_000;
/// A gateway that went silent without a goodbye blocks scale-in for this long.
const FORGET_GATEWAY_S: f64 = 900.0;
const FORGET_OTHERS_S: f64 = 30.0;
/// An agent reads its page each second, and reports that in the next.
const SCRAPE_LAG_S: f64 = 2.0;
/// With this share of sidecars heard, the rest are taken to be like them.
const ENOUGH_SIDECARS: f64 = 0.9;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Intake {
    /// Boxed, since a map makes room for eleven even where there is one.
    reporters: BTreeMap<Name, Box<Reporter>>,
    /// By the node that runs them. Their requests are no backlog for the others.
    draining: BTreeMap<Name, Vec<SocketAddr>>,
    #[serde(default)]
    histogram: HistogramIntake,
    #[serde(default)]
    routes: RouteLedger,
    /// A replica that looks idle to one gateway may be full of another's requests.
    #[serde(default)]
    may_be_full_unseen: bool,
}

/// How many reporters were heard, and how many should have been.
#[derive(Default)]
struct Roll {
    gateways: u32,
    silent_gateways: u32,
    sidecars: u32,
}

impl Intake {
    /// The report must be sane.
    pub fn absorb(
        &mut self,
        now_s: f64,
        report: &Report,
        spec: &ServiceSpec,
    ) -> Result<(), Rejection> {
        let is_full = self.reporters.len() >= MAX_REPORTERS;
        let lost = match self.reporters.get_mut(&report.node) {
            Some(reporter) => reporter.timeline.advance(now_s, report.stamp)?,
            None if is_full => return Err(Rejection::TooManySenders),
            None => None,
        };
        let reporter = self
            .reporters
            .entry(report.node.clone())
            .or_insert_with(|| Box::new(Reporter::new(Timeline::new(now_s, report.stamp))));
        let limited = report.traffic.as_ref().map(|traffic| reporter.refusals.limited(traffic));
        let limited = limited.filter(|_| !self.may_be_full_unseen).unwrap_or(0.0);
        reporter.absorb(report, lost == Some(0), spec, limited);
        report.traffic.iter().for_each(|traffic| self.routes.add(traffic, spec));
        if let Some(runner) = &report.runner {
            let draining =
                runner.replicas.iter().filter(|replica| replica.state == ReplicaState::Draining);
            self.draining
                .insert(report.node.clone(), draining.map(|replica| replica.address).collect());
        }
        Ok(())
    }

    /// The reading must be sane.
    pub(crate) fn absorb_reading(&mut self, now_s: f64, reading: &HistogramReading) {
        self.histogram.absorb(now_s, reading);
    }

    /// `None` if nobody times requests; else whether all who do have reported since the last observation.
    pub(crate) fn is_complete(&self, now_s: f64) -> Option<bool> {
        let mut timing = self
            .fresh(now_s)
            .filter(|reporter| reporter.latest.is_some() && !reporter.is_leaving)
            .peekable();
        timing.peek().is_some().then(|| timing.all(Reporter::has_news))
    }

    fn fresh(&self, now_s: f64) -> impl Iterator<Item = &Reporter> {
        self.reporters
            .values()
            .map(Box::as_ref)
            .filter(move |reporter| reporter.timeline.is_fresh(now_s))
    }

    /// The greatest difference between an agent's wall clock and ours.
    pub(crate) fn worst_skew_s(&self, now_s: f64, unix_s: f64) -> f64 {
        let skews = self.fresh(now_s).map(|reporter| {
            reporter.timeline.stamp.unix_s + (now_s - reporter.timeline.heard_s) - unix_s
        });
        skews.fold(0.0, |worst, skew_s| if skew_s.abs() > worst.abs() { skew_s } else { worst })
    }

    pub(crate) fn is_throttled(&self, now_s: f64) -> bool {
        self.fresh(now_s).any(|reporter| reporter.is_throttled)
    }

    /// Names the few routes that cause much of the misses, with the line that leaves them out.
    pub(crate) fn slow_routes(&self, spec: &ServiceSpec) -> Option<String> {
        self.routes.slow_routes(spec)
    }

    pub(crate) fn knows_paths(&self) -> bool {
        self.routes.knows_paths()
    }

    /// Call once a second.
    pub fn observe(&mut self, now_s: f64, spec: &ServiceSpec, target: &Target) -> Observation {
        self.forget_the_gone(now_s);
        let mut seen = Observation {
            replicas: target.counts,
            failed_starts: target.failed_starts,
            ..Observation::default()
        };
        let draining: BTreeSet<_> = self.draining.values().flatten().collect();
        // Behind a gateway, sidecars would count each request again.
        let has_gateway =
            self.reporters.values().any(|reporter| reporter.source == Some(Source::Gateway));
        let (mut roll, mut window, mut cpu_shares) = (Roll::default(), (0.0, 0.0), Vec::new());
        let (mut busiest_rps, mut by_backend) = (0.0f64, Vec::new());
        let (mut arrivals_by_phase, mut scrapers) = ([0; PHASES], 0);

        for (node, reporter) in &mut self.reporters {
            let is_gateway = reporter.source == Some(Source::Gateway);
            let is_ready = target
                .members
                .get(node)
                .map_or(target.members.is_empty(), |state| *state == ReplicaState::Ready);
            // A scraper may stand beside an ingress, which is no member.
            let counts = is_gateway
                || is_ready
                || (reporter.source == Some(Source::Scrape) && !target.members.contains_key(node));
            let is_heard =
                reporter.timeline.is_fresh(now_s) && (!reporter.is_leaving || reporter.has_news());
            if is_heard && is_ready {
                cpu_shares.extend(&reporter.cpu_shares);
            }
            if !(is_heard && counts && reporter.latest.is_some() && is_gateway == has_gateway) {
                roll.silent_gateways += u32::from(is_gateway && !reporter.is_leaving);
                reporter.discard_pending();
                continue;
            }
            let (rps, (arrivals, fast)) = reporter.drain_into(&mut seen, &mut arrivals_by_phase);
            scrapers += u32::from(reporter.source == Some(Source::Scrape));
            window = (window.0 + arrivals, window.1 + fast);
            if is_gateway
                || !is_ready
                || (reporter.source == Some(Source::Scrape) && target.members.is_empty())
            {
                roll.gateways += 1;
            } else {
                roll.sidecars += 1;
                busiest_rps = busiest_rps.max(rps);
            }
            for backend in reporter.latest.iter().flat_map(|traffic| &traffic.backends) {
                if draining.contains(&backend.address) {
                    seen.in_flight = (seen.in_flight - f64::from(backend.outstanding)).max(0.0);
                } else {
                    by_backend.push(*backend);
                }
            }
        }

        seen.busiest_share = if by_backend.is_empty() {
            (busiest_rps > 0.0).then(|| busiest_rps / seen.rps)
        } else {
            spread::busiest_share(&mut by_backend)
        };
        seen.violated = (window.0 > 0.0).then(|| spec.objective.is_violated(window.0, window.1));
        (seen.judged_requests, seen.slow_requests) = (window.0, (window.0 - window.1).max(0.0));
        seen.clumps = clumps::take(&mut arrivals_by_phase);
        seen.is_evenly_spaced = clumps::is_evenly_spaced(&arrivals_by_phase);
        seen.cpu = (!cpu_shares.is_empty()).then(|| Cpu {
            mean_share: cpu_shares.iter().sum::<f64>() / cpu_shares.len() as f64,
            replicas: cpu_shares.len() as u32,
        });
        roll.judge(&mut seen);
        let ready = f64::from(seen.replicas.ready);
        seen.mix_ratio = self.routes.end_second();
        self.may_be_full_unseen = roll.gateways > 1 && 2.0 * seen.concurrency >= ready;
        // Where no platform tells of replicas, each page is taken for one's.
        let serving = if seen.replicas.total() == 0 { f64::from(scrapers) } else { ready };
        seen.coarse = (scrapers > 0).then_some(Coarse { window_s: SCRAPE_LAG_S, ready: serving });
        self.histogram.fill(now_s, spec, &mut seen);
        seen
    }

    fn forget_the_gone(&mut self, now_s: f64) {
        self.reporters.retain(|_, reporter| {
            let is_awaited = reporter.source == Some(Source::Gateway) && !reporter.is_leaving;
            now_s - reporter.timeline.heard_s
                < if is_awaited { FORGET_GATEWAY_S } else { FORGET_OTHERS_S }
        });
        self.draining.retain(|node, _| self.reporters.contains_key(node));
    }
}

impl Roll {
    fn judge(&self, seen: &mut Observation) {
        if seen.replicas.total() == 0 {
            // No platform tells us of replicas, but each sidecar stands beside one.
            seen.replicas.ready = self.sidecars;
        }
        let heard_share = f64::from(self.sidecars) / f64::from(seen.replicas.ready.max(1));
        seen.sight = match (self.gateways, self.sidecars) {
            (0, 0) => Sight::Blind,
            (0, _) if heard_share < ENOUGH_SIDECARS => Sight::Partial,
            _ if self.silent_gateways > 0 => Sight::Partial,
            _ => Sight::Full,
        };
        if self.gateways == 0 && (ENOUGH_SIDECARS..1.0).contains(&heard_share) {
            for figure in [
                &mut seen.rps,
                &mut seen.succeeded_rps,
                &mut seen.failed_rps,
                &mut seen.in_flight,
                &mut seen.concurrency,
            ] {
                *figure /= heard_share;
            }
        }
    }
}
