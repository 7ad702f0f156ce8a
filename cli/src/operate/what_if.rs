//! `simuscale savings` and `simuscale what-if`.

use coordinator::view::{Answer, Question, ServiceView, Simulated};

use super::{client::ServiceSelector, text};

/// Without a question, what happened is compared with what others would have done.
pub(super) fn run(target: &ServiceSelector, question: Option<Question>) -> anyhow::Result<()> {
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
    let row = |name: String, violation_pct: Option<f64>, replicas: f64| {
        let over = if violation_pct.is_some_and(|pct| pct > answer.budget_pct) {
            " over budget"
        } else {
            ""
        };
        let difference = match 100.0 * (1.0 - ours / replicas.max(1e-9)) {
            _ if replicas == ours => String::new(),
            saved if saved >= 0.0 => format!("we use {saved:.0}% fewer"),
            saved => format!("we use {:.0}% more", -saved),
        };
        vec![name, text::percent(violation_pct) + over, format!("{replicas:.1}"), difference]
    };
    let simulated = |run: &Simulated| {
        row(
            format!("{}, simulated", output::printable(&run.policy)),
            Some(run.violation_pct),
            run.mean_replicas,
        )
    };
    let rows = [
        (!is_hypothetical)
            .then(|| row("observed".to_owned(), observed.violation_pct, observed.mean_replicas)),
        (!is_ours_observed).then(|| simulated(simulated_ours)),
        Some(simulated(fixed)),
        Some(simulated(hpa)),
    ];
    format!(
        "{}/{}: the last {}, {} requests, budget {}%. The fixed count is the least within the budget, picked in hindsight, or else the maximum.\n{}",
        view.cluster,
        view.service,
        output::rough_span(observed.seconds),
        answer.requests,
        answer.budget_pct,
        output::text_table(&["", "VIOLATIONS", "REPLICAS", ""], rows.into_iter().flatten())
    )
}
