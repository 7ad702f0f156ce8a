//! `simuscale savings` and `simuscale what-if`.

use common::{
    spec::Balancer,
    units::{Seconds, Share},
};
use coordinator::view::{Answer, ServiceView, Simulated, WhatIfQuestion};

use super::{client::ServiceSelector, text};

#[derive(clap::Args)]
pub(crate) struct QuestionArgs {
    /// Another latency objective
    #[arg(long)]
    slo: Option<Seconds>,
    /// Another share of requests that must succeed within it, such as 99.9%
    #[arg(long = "target", id = "target_share", value_name = "TARGET", conflicts_with = "budget")]
    target: Option<Share>,
    /// Another budget, of requests or of seconds, whichever the objective counts
    #[arg(long)]
    budget: Option<Share>,
    /// A factor, such as 2
    #[arg(long)]
    load: Option<f64>,
    /// Another maximum of replicas
    #[arg(long)]
    max: Option<u32>,
    /// least-outstanding, round-robin, random or shared-queue
    #[arg(long)]
    balancer: Option<Balancer>,
    /// Another time from a replica's start until it is ready
    #[arg(long)]
    cold_start: Option<Seconds>,
}

impl From<QuestionArgs> for WhatIfQuestion {
    fn from(args: QuestionArgs) -> Self {
        let pct = |share: Share| 100.0 * share.0;
        Self {
            latency_s: args.slo.map(|slo| slo.0),
            budget_pct: args.budget.map(pct),
            load_factor: args.load,
            max_replicas: args.max,
            target_pct: args.target.map(pct),
            balancer: args.balancer,
            startup_s: args.cold_start.map(|time| time.0),
        }
    }
}

/// Without a question, what happened is compared with what others would have done.
pub(super) fn run(
    target: &ServiceSelector,
    question: Option<WhatIfQuestion>,
) -> anyhow::Result<()> {
    let views = target.find()?;
    let ask = |view| target.coordinator.post(view, "what-if", &question.unwrap_or_default());
    let answers: Vec<Answer> = views.iter().map(ask).collect::<Result<_, _>>()?;
    let describe = |(view, answer)| describe(view, answer, question.is_some());
    target.coordinator.print(&answers, || {
        views.iter().zip(&answers).map(describe).collect::<Vec<_>>().join("\n\n")
    })
}

fn describe(view: &ServiceView, answer: &Answer, is_hypothetical: bool) -> String {
    let [simulated_ours, fixed, hpa] = &answer.simulated;
    let observed = answer.observed;
    // In shadow mode another autoscaler set the observed count, so ours has to be simulated.
    let is_ours_observed = view.writes && !is_hypothetical;
    let ours = if is_ours_observed { observed.mean_replicas } else { simulated_ours.mean_replicas };
    let row = |name: String, bad_pct: Option<f64>, replicas: f64| {
        let over =
            if bad_pct.is_some_and(|pct| pct > answer.budget_pct) { " over budget" } else { "" };
        let difference = match 100.0 * (1.0 - ours / replicas.max(1e-9)) {
            _ if replicas == ours => String::new(),
            saved if saved >= 0.0 => format!("we use {saved:.0}% fewer"),
            saved => format!("we use {:.0}% more", -saved),
        };
        vec![
            name,
            text::bad_share(bad_pct, answer.counts_requests) + over,
            format!("{replicas:.1}"),
            difference,
        ]
    };
    let simulated = |run: &Simulated| {
        row(
            format!("{}, simulated", output::printable(&run.policy)),
            Some(if answer.counts_requests { run.slow_pct } else { run.violation_pct }),
            run.mean_replicas,
        )
    };
    let rows = [
        (!is_hypothetical).then(|| {
            row(
                "observed".to_owned(),
                observed.bad_pct(answer.counts_requests),
                observed.mean_replicas,
            )
        }),
        (!is_ours_observed).then(|| simulated(simulated_ours)),
        Some(simulated(fixed)),
        Some(simulated(hpa)),
    ];
    format!(
        "{}/{}: the last {}, {} requests, budget {}. The fixed count is the least within the budget, picked in hindsight, or else the maximum.\n{}",
        view.cluster,
        view.service,
        output::rough_span(observed.seconds),
        answer.requests,
        Share(answer.budget_pct / 100.0),
        output::text_table(
            &["", text::bad_heading(answer.counts_requests), "REPLICAS", ""],
            rows.into_iter().flatten()
        )
    )
}
