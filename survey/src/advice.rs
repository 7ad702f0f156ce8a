//! From one service's history to what it needed: the HPA target, and what `auto` would cost.

use common::spec::ServiceSpec;
use prometheus::{LEAST_COVERAGE, NO_BUCKETS};
use sim::{Setup, Traffic};

use crate::{
    SurveyArgs,
    cluster::ListedWorkload,
    estimate::{Estimate, mean, quantile},
    finding::{Finding, FoundObjective, FoundTwin, HpaOutcome, Outcome, ReplicaCourse},
    history::ServiceHistory,
    model::{
        ReplayOutcome,
        cpu::CpuLine,
        fitted::{Ensemble, LEAST_STEPS},
        hpa::HpaReplay,
        ladder,
    },
    objectives::{Wish, spec_of},
    verdict::Verdict,
};

/// CPU beyond a pod's request is not guaranteed, so a higher target is tried only if it is in use.
const HIGHEST_TARGET_PCT: u32 = 90;
const LOWEST_TARGET_PCT: u32 = 10;
const TARGET_STEP_PCT: usize = 5;
/// The twins agree on what a replica carries if the most is within this factor of the least.
const AGREED_CAPACITY: f64 = 1.6;
/// The load that the history vouches for: this share of its steps had less on each replica.
const SEEN_LOAD_SHARE: f64 = 0.98;
/// Where the twins agree, advice may put this many times that load on a replica.
const MOST_EXTRAPOLATION: f64 = 1.75;
/// Where they do not, it may keep the weakest of them this busy, and put this many times that load.
const WEAKEST_UTILISATION: f64 = 0.85;
const MOST_DOUBTFUL_EXTRAPOLATION: f64 = 1.4;
/// No twin that fits may spend more of the budget than this. Where they do not agree, none may overspend.
const MOST_SPENT_BY_ANY: f64 = 2.0;
/// The errors of a replay beyond what the twins differ by, as factors. Fitted on drawn clusters.
const HPA_REPLICAS_ERROR: f64 = 1.05;
const AUTO_REPLICAS_ERROR: f64 = 1.2;
const SPENT_ERROR: f64 = 1.4;
/// A replay of today's target further than this factor from what ran is of another rule than the one in force.
const MAX_REPLAY_BIAS: f64 = 1.15;
/// Counts whose ratio is above this cost the same.
const SAME_COST_RATIO: f64 = 0.995;
const MAX_EXACT_REQUESTS: f64 = 2e9;
const CHART_POINTS: usize = 240;

struct Adviser<'a> {
    history: &'a ServiceHistory,
    spec: ServiceSpec,
    ensemble: Ensemble,
    hourly_price: Option<f64>,
    /// The most requests a second that advice may put on a replica, on average.
    most_load_rps: f64,
    /// The twin passed its check, and nothing that the replays leave out holds the count up.
    may_save: bool,
    seed: u64,
}

pub(crate) fn assess(
    workload: &ListedWorkload,
    history: &ServiceHistory,
    wish: Wish,
    args: &SurveyArgs,
) -> anyhow::Result<Finding> {
    let seen = history.latencies();
    let ((min, max), objective) = (history.replica_range(), wish.objective(&seen));
    let (spec, slow) = (spec_of(objective, min, max), seen.slow_share(objective.latency_s));
    spec.validate().map_err(anyhow::Error::msg)?;
    let (hours, hourly_price) = (history.duration_s() / 3_600.0, hourly_price(history, args));
    let spent = slow.map(|share| share / objective.budget);
    let counts = history.intervals.iter().map(|interval| interval.replicas);
    let mut finding = Finding {
        namespace: workload.names.namespace.clone(),
        name: workload.names.name.clone(),
        kind: workload.kind.name,
        convention: history.convention.clone(),
        hours,
        requests: seen.requests().round() as u64,
        objective: FoundObjective {
            latency_ms: (1e9 * objective.latency_s).round() / 1e6,
            target_pct: objective.percentile,
            is_todays: wish.latency_s.is_none(),
        },
        slow_pct: 100.0 * slow.value,
        verdict: Verdict::of(spent, objective.budget, history),
        unseen_pct: 100.0 * history.unseen_share,
        shows_failures: history.shows_failures,
        ran: Outcome::new(Estimate::exactly(history.mean_replicas()), spent, hours, hourly_price),
        hpa_target_pct: history.hpa.cpu_target_pct,
        twin: None,
        advice: None,
        auto: None,
        targets: Vec::new(),
        notes: Vec::new(),
        spec: spec.clone(),
        courses: vec![course("ran", history, counts.collect())],
    };
    let is_priced = args.cpu_price.or(args.memory_price).is_some();
    let doubts = [
        (history.is_partial, "The server answered in part, so its figures may be too low."),
        (
            !history.shows_failures,
            "Its histogram has no status, so a request that failed quickly counts as good. Check its \
             errors elsewhere, or name a histogram with a status in --conventions.",
        ),
        (hours < 24.0, "Its history is shorter than a day, and may lack its busiest hour."),
        (
            history.pod.startup_s.is_none(),
            "Its pods' start-up time is not known, and is taken as a minute.",
        ),
        (
            is_priced && hourly_price.is_none(),
            "Its pods request nothing that has a price, so it has no cost.",
        ),
    ];
    finding.notes.extend(doubts.iter().filter(|doubt| doubt.0).map(|doubt| doubt.1.to_owned()));
    if history.unseen_share > objective.budget {
        finding.notes.push(format!(
            "For {:.2}% of the time it had no ready replica or no data, which is more than its budget \
             and is in none of its figures. Check its pods' restarts and their scrapes, or give a --since \
             that begins after that.",
            finding.unseen_pct
        ));
    }
    if history.coverage < LEAST_COVERAGE {
        finding.notes.push(format!(
            "Its figures are of only {:.0}% of its requests, those that {} counts. {NO_BUCKETS}",
            100.0 * history.coverage,
            history.convention
        ));
    }

    let cpu = CpuLine::fit(history);
    let limit = cpu.zip(history.pod.cpu_limit_cores);
    let most_rps = limit.map_or(f64::INFINITY, |(cpu, cores)| cpu.load_rps_at(cores));
    let Some(ensemble) = Ensemble::fit(history, &spec, most_rps, args.seed) else {
        finding.notes.push(format!(
            "No advice: it needs {} with several requests a minute.",
            output::rough_span(LEAST_STEPS as f64 * history.step_s)
        ));
        return Ok(finding);
    };
    let twin = found_twin(&ensemble);
    let loads = history.intervals.iter().map(|interval| history.load_rps(interval));
    let seen_rps = quantile(loads, SEEN_LOAD_SHARE);
    let most_load_rps = match (twin.check.passed, twin.is_capacity_known) {
        (true, true) => MOST_EXTRAPOLATION * seen_rps,
        (true, false) => {
            let Estimate { low, high, .. } = twin.replica_rps;
            let most_rps =
                (WEAKEST_UTILISATION * low).clamp(seen_rps, MOST_DOUBTFUL_EXTRAPOLATION * seen_rps);
            finding.notes.push(format!(
                "Its history does not show what a replica carries: the twins that fit are full at {low:.1} to \
                 {high:.1} requests/s. One was seen to carry {seen_rps:.1}, and the advice goes no further than \
                 {most_rps:.1}. Survey it again after following that."
            ));
            most_rps
        }
        (false, _) => {
            finding.notes.push(format!(
                "Its twin failed the check on held-out time: it predicted a mean of {:.0} ms and {:.2}% slow, \
                 against {:.0} ms and {:.2}%. So no saving is advised.",
                twin.check.predicted_mean_ms,
                twin.check.predicted_slow_pct,
                twin.check.mean_ms,
                twin.check.slow_pct
            ));
            f64::INFINITY
        }
    };
    if ensemble.may_be_out_of_reach {
        finding.notes.push(
            "Some of its requests may be slow whatever the load, and then no target keeps the objective. \
             Survey it again after following the advice."
                .to_owned(),
        );
    }
    finding.twin = Some(twin);
    let is_scaled_otherwise = history.hpa.exists && history.hpa.cpu_target_pct.is_none();
    if is_scaled_otherwise {
        finding.notes.push(
            "Its HPA has no target for CPU utilisation, and the replays leave out what it scales on. So no \
             saving is advised. If CPU alone would do, give it such a target and survey it again."
                .to_owned(),
        );
    }
    let may_save = ensemble.check.passed && !is_scaled_otherwise;
    let mut adviser =
        Adviser { history, spec, ensemble, hourly_price, most_load_rps, may_save, seed: args.seed };
    match cpu.zip(history.pod.cpu_request_cores) {
        Some((cpu, request_cores)) => adviser.advise_hpa(&mut finding, cpu, request_cores),
        None => finding.notes.push(
            "No HPA target: that needs a CPU request, and cAdvisor's container_cpu_usage_seconds_total."
                .to_owned(),
        ),
    }
    if adviser.may_save {
        adviser.estimate_auto(&mut finding, args.exact);
    }
    Ok(finding)
}

fn hourly_price(history: &ServiceHistory, args: &SurveyArgs) -> Option<f64> {
    let parts = [
        args.cpu_price.zip(history.pod.cpu_request_cores),
        args.memory_price.zip(history.pod.memory_request_gib),
    ];
    parts.into_iter().flatten().map(|(price, amount)| price * amount).reduce(|a, b| a + b)
}

fn found_twin(ensemble: &Ensemble) -> FoundTwin {
    let best = &ensemble.twins[0];
    let replica_rps = Estimate::spanning(ensemble.twins.iter().map(|it| it.twin.replica_rps()));
    FoundTwin {
        service_ms: 1e3 * best.twin.service_s,
        slots: best.twin.slots,
        shares_cores: best.twin.shares_cores,
        balancer: best.balancer,
        cold_start_s: best.twin.startup_s,
        replica_rps,
        is_capacity_known: replica_rps.high <= AGREED_CAPACITY * replica_rps.low,
        check: ensemble.check,
        model: best.twin.clone(),
    }
}

/// `counts` has one for each step.
fn course(name: &str, history: &ServiceHistory, counts: Vec<f64>) -> ReplicaCourse {
    let width = counts.len().div_ceil(CHART_POINTS).max(1);
    let point = |(index, chunk): (usize, &[f64])| {
        ((index * width) as f64 * history.step_s / 3_600.0, mean(chunk.iter().copied()))
    };
    ReplicaCourse {
        name: name.to_owned(),
        points: counts.chunks(width).enumerate().map(point).collect(),
    }
}

impl Adviser<'_> {
    /// `runs` has as many for each twin, and begins with the best one's.
    fn outcome(&self, runs: &[ReplayOutcome], replicas_error: f64) -> Outcome {
        let replicas = Estimate::spanning(runs.iter().map(|run| run.mean_replicas));
        // The mean and not the median, so that a cliff counts even if few of the twins fall off it.
        let spent = runs.iter().map(|run| run.slow_share / self.spec.objective.budget);
        let spent = Estimate { value: mean(spent.clone()), ..Estimate::spanning(spent) };
        let hours = self.history.duration_s() / 3_600.0;
        Outcome::new(
            replicas.widened(replicas_error),
            spent.widened(SPENT_ERROR),
            hours,
            self.hourly_price,
        )
    }

    /// What makes a replay of today's target cost what really ran, so that its error is not shown as a saving.
    fn replay_scale(
        &mut self,
        finding: &mut Finding,
        replay: &HpaReplay<'_>,
        today_pct: f64,
    ) -> f64 {
        let replayed = replay.runs(&self.ensemble.twins, today_pct)[0].mean_replicas;
        let ran = finding.ran.likely.mean_replicas;
        if (ran / replayed).max(replayed / ran) <= MAX_REPLAY_BIAS {
            return ran / replayed;
        }
        // Whatever held the count up would do so under another target too.
        let is_held_up = ran > replayed;
        self.may_save &= !is_held_up;
        finding.notes.push(format!(
            "A stock HPA at its {today_pct}% would have run {replayed:.1} replicas, but {ran:.1} ran. So \
             other metrics or a `behavior` count too, which the advice leaves out, or the target has \
             changed, and then give a shorter --since.{}",
            if is_held_up { " No saving is advised." } else { "" }
        ));
        1.0
    }

    fn advise_hpa(&mut self, finding: &mut Finding, cpu: CpuLine, request_cores: f64) {
        let replay = HpaReplay { history: self.history, cpu, request_cores, seed: self.seed };
        let today_pct = self.history.hpa.cpu_target_pct;
        let highest_pct = HIGHEST_TARGET_PCT.max(today_pct.map_or(0, |pct| pct.min(1e3) as u32));
        let scale = today_pct.map_or(1.0, |pct| self.replay_scale(finding, &replay, pct));
        let is_agreed = finding.twin.as_ref().is_some_and(|twin| twin.is_capacity_known);
        let most_slow =
            self.spec.objective.budget * if is_agreed { MOST_SPENT_BY_ANY } else { 1.0 };
        let ran = finding.ran.likely;
        let (mut best, mut is_any_kept, mut has_any_room) = (None, false, false);
        for hpa_target_pct in (LOWEST_TARGET_PCT..=highest_pct).step_by(TARGET_STEP_PCT) {
            let mut runs = replay.runs(&self.ensemble.twins, f64::from(hpa_target_pct));
            for run in &mut runs {
                run.mean_replicas *= scale;
            }
            let outcome = self.outcome(&runs, HPA_REPLICAS_ERROR);
            let tried = HpaOutcome { hpa_target_pct, outcome };
            finding.targets.push(tried);
            let is_kept = outcome.likely.budget_spent <= 1.0
                && runs.iter().all(|run| run.slow_share <= most_slow);
            // Where no saving can be vouched for, the only advice is more replicas after a miss.
            let is_remedy = ran.budget_spent > 1.0
                && ran.mean_replicas < SAME_COST_RATIO * outcome.likely.mean_replicas;
            let is_vouched_for =
                runs[0].usual_load_rps <= self.most_load_rps && (self.may_save || is_remedy);
            // Of targets that cost the same, as at the minimum count, the lowest reacts soonest.
            let is_cheaper = best.as_ref().is_none_or(|(best, _): &(HpaOutcome, _)| {
                outcome.likely.mean_replicas < SAME_COST_RATIO * best.outcome.likely.mean_replicas
            });
            is_any_kept |= is_kept;
            // A target that leaves no room for the replay's own error is a last resort.
            let has_room = is_kept && SPENT_ERROR * outcome.likely.budget_spent <= 1.0;
            has_any_room |= has_room && is_vouched_for;
            if is_kept && is_vouched_for && is_cheaper && (has_room || !has_any_room) {
                best = Some((tried, runs.swap_remove(0).replicas));
            } else if is_any_kept && !is_kept {
                break;
            }
        }
        match best {
            Some((advice, counts)) => {
                let name = format!("HPA at {}%", advice.hpa_target_pct);
                finding.courses.push(course(&name, self.history, counts));
                finding.advice = Some(advice);
            }
            // A note has already said why.
            None if is_any_kept && !self.may_save => {}
            None if is_any_kept => finding.notes.push(format!(
                "No HPA target: even {LOWEST_TARGET_PCT}% would load a replica more than the history \
                 vouches for. Lower its CPU request."
            )),
            None => finding.notes.push(format!(
                "No HPA target keeps the objective with at most {} replicas. Its requests are slow or fail \
                 even at a light load, or its bursts come faster than pods start.",
                self.spec.max_replicas
            )),
        }
    }

    fn estimate_auto(&self, finding: &mut Finding, is_exact: bool) {
        let twins = self.ensemble.twins.iter();
        let mut runs: Vec<_> =
            twins.map(|it| ladder::run(self.history, &self.spec, it, self.most_load_rps)).collect();
        if is_exact && finding.requests as f64 > MAX_EXACT_REQUESTS {
            finding
                .notes
                .push("It has too many requests for --exact; give a shorter --since.".into());
        } else if is_exact {
            runs.insert(0, self.run_auto_itself());
        }
        let mut outcome = self.outcome(&runs, AUTO_REPLICAS_ERROR);
        if is_exact {
            outcome.likely.budget_spent = runs[0].slow_share / self.spec.objective.budget;
        }
        if outcome.likely.budget_spent <= 1.0 {
            finding.courses.push(course("auto", self.history, runs.swap_remove(0).replicas));
            finding.auto = Some(outcome);
        } else {
            finding.notes.push(format!(
                "`auto` would spend {:.1} times the budget, so it is given no figure.",
                outcome.likely.budget_spent
            ));
        }
    }

    /// The real controller and tuner, against the best twin.
    fn run_auto_itself(&self) -> ReplayOutcome {
        let (history, best) = (self.history, &self.ensemble.twins[0]);
        let setup = Setup {
            spec: ServiceSpec { balancer: best.balancer, ..self.spec.clone() },
            replica: best.twin.replica(),
            service_time: best.twin.service_time(),
            initial: history.intervals[0].replicas as u32,
            seed: self.seed,
            wants_latencies: false,
        };
        let traffic =
            Traffic::Rates { steps: history.rates().collect(), duration_s: history.duration_s() };
        let mut replicas = Vec::new();
        let measures = sim::run(&setup, &traffic, |second| {
            if second.start_s % history.step_s == 0.0 {
                replicas.push(f64::from(second.replicas));
            }
        });
        ReplayOutcome {
            mean_replicas: measures.mean_replicas,
            slow_share: measures.slow_pct / 100.0,
            replicas,
            ..ReplayOutcome::default()
        }
    }
}
