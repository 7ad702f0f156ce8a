//! `simuscale savings` and `simuscale what-if`.

use common::{
    spec::Balancer,
    units::{Seconds, Share},
};
use coordinator::view::{Answer, ServiceView, Simulated, WhatIfQuestion};
use output::printable;
use sim::compare::{self, Price};

use super::{client::ServiceSelector, text};

#[derive(clap::Args)]
pub(crate) struct QuestionArgs {
    /// Another latency objective, such as 400ms or 0.4s
    #[arg(long)]
    slo: Option<Seconds>,
    /// Another share of requests that must succeed within it, such as 99.9%
    #[arg(long = "target", id = "target_share", value_name = "TARGET", conflicts_with = "budget")]
    target: Option<Share>,
    /// Another budget, of requests or of seconds, whichever the objective counts
    #[arg(long)]
    budget: Option<Share>,
    /// Another load, as a factor such as 1.5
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

#[derive(clap::Args)]
pub(crate) struct PriceArgs {
    /// What one replica costs for an hour, such as 0.05 or 0.05EUR, to give the saving in money
    #[arg(long)]
    price: Option<Price>,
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

/// With a question that changes nothing, what happened is compared with what others would have done.
pub(super) fn run(
    target: &ServiceSelector,
    question: WhatIfQuestion,
    price: &PriceArgs,
) -> anyhow::Result<()> {
    let views = target.find()?;
    let ask = |view| target.coordinator.post(view, "what-if", &question);
    let mut answers: Vec<Answer> = views.iter().map(ask).collect::<Result<_, _>>()?;
    if let Some(price) = &price.price {
        for saving in answers.iter_mut().filter_map(|answer| answer.saving.as_mut()) {
            saving.set_price(price);
        }
    }
    target.coordinator.print(&answers, || {
        let texts = views.iter().zip(&answers).map(|(view, answer)| describe(view, answer));
        texts.collect::<Vec<_>>().join("\n\n")
    })
}

fn describe(view: &ServiceView, answer: &Answer) -> String {
    let asked = answer
        .question
        .as_ref()
        .map_or(String::new(), |asked| format!(", with {}", printable(asked)));
    let mut verdict: Vec<_> = answer.verdict.iter().map(|line| printable(line)).collect();
    if let Some(saving) = &answer.saving {
        verdict.insert(verdict.len().min(1), saving.worth());
    }
    format!(
        "{}/{}: the last {}{asked}; {} requests, and a budget of {}.\n{}\n\n{}\n\n\
         The fixed count is the least that keeps the objective, picked in hindsight, or else the maximum.",
        view.cluster,
        view.service,
        output::rough_span(answer.observed.seconds),
        answer.requests,
        Share(answer.budget_pct / 100.0),
        verdict.join("\n"),
        output::text_table(&["", "", "REPLICAS", "MISSES", ""], rows(view, answer))
    )
}

fn rows(view: &ServiceView, answer: &Answer) -> Vec<Vec<String>> {
    let row = |name: &str, origin: &str, replicas: f64, bad_pct, counts_requests, is_over: bool| {
        let units = if counts_requests { "requests" } else { "seconds" };
        vec![
            name.to_owned(),
            origin.to_owned(),
            format!("{replicas:.1}"),
            format!("{} of {units}", text::bad_share(bad_pct, counts_requests)),
            if is_over { "misses the objective" } else { "" }.to_owned(),
        ]
    };
    let simulated = |name: &str, run: &Simulated, counts_requests: bool| {
        let bad_pct = if counts_requests { run.slow_pct } else { run.violation_pct };
        row(
            name,
            "simulated",
            run.mean_replicas,
            Some(bad_pct),
            counts_requests,
            run.budget_spent > 1.0,
        )
    };
    let ([ours, peers @ ..], counts_requests) = (&answer.simulated, answer.counts_requests);
    let first = match &answer.today {
        Some(today) => simulated("SimuScale as it is today", today, view.spec.counts_requests()),
        None => {
            let name = if answer.is_ours_observed { "SimuScale" } else { "What ran" };
            let bad_pct = answer.observed.bad_pct(counts_requests);
            let is_over = bad_pct > Some(answer.budget_pct);
            row(name, "observed", answer.observed.mean_replicas, bad_pct, counts_requests, is_over)
        }
    };
    let name = if answer.today.is_some() { "SimuScale with the change" } else { "SimuScale" };
    let ours = (!answer.is_ours_observed).then(|| simulated(name, ours, counts_requests));
    let peers = peers.iter().map(|peer| {
        let name = peer.policy.parse().map_or_else(|_| printable(&peer.policy), compare::title);
        simulated(&name, peer, counts_requests)
    });
    [first].into_iter().chain(ours).chain(peers).collect()
}
