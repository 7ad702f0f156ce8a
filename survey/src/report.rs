//! The survey as one HTML page that needs nothing else.

use html_escape::encode_text;
use offline::page::{self, Chart, ChartSeries, Mark, tagged};

use crate::{
    finding::{Figures, Finding, FoundTwin, HpaOutcome, Survey},
    text,
};

pub(crate) fn page(survey: &Survey) -> String {
    let (header, rows) = text::table(survey);
    let left_out = text::left_out(survey);
    let heading = if left_out.is_empty() { "" } else { "<h2>Left out</h2>" };
    format!(
        include_str!("report.html"),
        style = page::STYLE,
        source = encode_text(&survey.prometheus),
        summary = tagged("p", &text::summary(survey)),
        table = page::table(&header, rows),
        legend = encode_text(text::LEGEND),
        services = survey.services.iter().map(details).collect::<String>(),
        left_out = heading.to_owned() + &tagged("p", &left_out),
    )
}

fn details(service: &Finding) -> String {
    let seen = format!(
        "{} requests, as {} counts them, of which {:.2}% were {}.",
        service.requests,
        service.convention,
        service.slow_pct,
        if service.shows_failures { "slow or failed" } else { "slow" }
    );
    let lines = [seen].into_iter().chain(service.twin.as_ref().map(describe_twin));
    let lines: Vec<_> = lines.chain(service.notes.iter().cloned()).collect();
    let courses = service.courses.iter();
    let series =
        courses.map(|it| ChartSeries::new(&it.name, Mark::Line, it.points.iter().copied()));
    let replicas = Chart {
        x_label: "hours",
        y_label: "replicas",
        y_ceiling: f64::MAX,
        series: series.collect(),
    };
    let mut charts = replicas.to_html();
    if !service.targets.is_empty() {
        charts += &budget_by_target(service).to_html();
    }
    let name = service.path();
    format!(
        "<details>{}\n{}\n{charts}</details>\n",
        tagged("summary", &[name]),
        tagged("p", &lines)
    )
}

fn describe_twin(twin: &FoundTwin) -> String {
    let (check, kind) = (twin.check, if twin.shares_cores { "shared cores" } else { "slots" });
    format!(
        "Its best twin takes {:.1} ms for a request and {:.0} s to start ({kind}: {}). A replica is full at {} \
         requests/s. For the held-out time it predicted a mean of {:.1} ms and {:.2}% slow, against {:.1} ms and {:.2}%.",
        twin.service_ms,
        twin.cold_start_s,
        twin.slots,
        text::ranged(twin.replica_rps),
        check.predicted_mean_ms,
        check.predicted_slow_pct,
        check.mean_ms,
        check.slow_pct
    )
}

fn budget_by_target(service: &Finding) -> Chart<'static> {
    let point = |tried: &HpaOutcome, figures: Figures| {
        (f64::from(tried.hpa_target_pct), 100.0 * figures.budget_spent)
    };
    let line = |name: &str, end: fn(&HpaOutcome) -> Figures| {
        ChartSeries::new(name, Mark::Line, service.targets.iter().map(|it| point(it, end(it))))
    };
    let today = service.hpa_target_pct.map(|pct| (pct, 100.0 * service.ran.likely.budget_spent));
    let budget = service.targets.iter().map(|it| (f64::from(it.hpa_target_pct), 100.0));
    let series = vec![
        line("likely", |it| it.outcome.likely),
        line("at most", |it| it.outcome.high),
        line("at least", |it| it.outcome.low),
        ChartSeries::new("today", Mark::Highlight, today),
        ChartSeries::new(
            "advised",
            Mark::Highlight,
            service.advice.map(|it| point(&it, it.outcome.likely)),
        ),
        ChartSeries::new("budget", Mark::Limit, budget),
    ];
    Chart { x_label: "HPA target, %", y_label: "budget spent, %", y_ceiling: 300.0, series }
}
