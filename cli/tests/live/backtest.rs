//! What a backtest claims.

use serde_json::Value;

use super::json_of;

/// `rates` are rows of `time_s,rps`; the last lasts as long as the one before it.
fn backtest(rates: &str, flags: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace.csv");
    std::fs::write(&trace, format!("time_s,rps\n{rates}")).unwrap();
    let fixed = ["backtest", trace.to_str().unwrap(), "--service-time=200ms", "--json"];
    json_of(&fixed.into_iter().chain(flags.split(' ')).collect::<Vec<_>>())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

const STEP: &str = "0,10\n450,40\n";

#[test]
fn a_policy_starts_settled_unless_told_otherwise_and_a_short_log_is_named() {
    let run = |flags| backtest("0,3\n150,3\n", flags);
    let replicas = |result: &Value| number(&result["policies"][0]["mean_replicas"]);
    let settled = run("--slo=600ms --policy=hpa:70%");
    assert!(replicas(&settled) <= 2.1 && settled["too_short"] == true, "{settled}");
    assert!(replicas(&run("--slo=600ms --policy=hpa:70% --initial=12")) > 7.0);
    // The p95 of a log-normal time with a mean of 200 ms and a variation of 0.3 is 310.5 ms.
    assert!((number(&settled["best_possible_ms"]) - 330.5).abs() < 2.0, "{settled}");
    assert!((number(&settled["service_mean_ms"]) - 200.0).abs() < 1e-6);
}

#[test]
fn the_saving_is_against_the_cheapest_peer_that_keeps_the_objective() {
    let result = backtest(
        STEP,
        "--slo=600ms --policy=auto --policy=fixed:2 --policy=fixed:20 --policy=fixed:16 --price=2",
    );
    let (saving, ours) = (&result["saving"], number(&result["policies"][0]["mean_replicas"]));
    let [low, pct, high] = ["low_pct", "pct", "high_pct"].map(|key| number(&saving[key]));
    assert!(saving["against"] == "fixed:16" && result["too_short"] == false, "{result}");
    assert!(
        (pct - 100.0 * (1.0 - ours / 16.0)).abs() < 1e-6 && low <= pct && pct <= high && low < high
    );
    assert!(
        (number(&saving["money"]["amount"]) - 2.0 * (16.0 - ours) / 4.0).abs() < 1e-6,
        "{saving}"
    );
    assert!(backtest(STEP, "--slo=600ms --policy=auto --policy=fixed:2")["saving"].is_null());
    let missed = backtest(STEP, "--slo=600ms --max=1 --policy=auto --policy=fixed:40");
    let said = missed["verdict"].to_string();
    assert!(missed["saving"].is_null() && said.contains("is a fixed count of 40"), "{missed}");
}

#[test]
fn when_nothing_keeps_the_objective_the_cause_and_what_is_possible_are_named() {
    let advice = |flags, cause: &str| {
        let result = backtest(STEP, flags);
        let said = result["verdict"][1].as_str().unwrap().to_owned();
        assert!(result["saving"].is_null() && said.contains(cause), "{result}");
        said
    };
    let keeps =
        |flags: String| number(&backtest(STEP, &flags)["policies"][0]["budget_spent"]) <= 1.0;
    let said = advice("--slo=600ms --max=3 --policy=auto", "maximum of 3 is the cause");
    let count: u32 = said.split(' ').filter_map(|word| word.parse().ok()).next_back().unwrap();
    assert!(
        keeps(format!("--slo=600ms --policy=fixed:{count}"))
            && !keeps(format!("--slo=600ms --policy=fixed:{}", count - 1))
    );
    let said = advice("--slo=250ms --policy=auto", "service itself is too slow");
    let least_ms: f64 = said.rsplit(' ').next().unwrap().trim_end_matches("ms.").parse().unwrap();
    let keeps_at =
        |factor: f64| keeps(format!("--slo={:.0}ms --policy=fixed:90", factor * least_ms));
    assert!(keeps_at(1.01) && !keeps_at(0.97), "{said}");
}

#[test]
fn the_report_names_things_as_a_stranger_would() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("report.html");
    backtest("0,3\n60,3\n", &format!("--slo=2s --report={}", page.display()));
    let html = std::fs::read_to_string(page).unwrap();
    for part in
        ["Kubernetes HPA at 70% CPU", "made on 20", "class=\"winner\"", "too short to judge"]
    {
        assert!(html.contains(part), "{part}");
    }
    assert!(!html.contains("hpa:70%"));
}

#[test]
fn long_traffic_takes_the_short_cut_and_says_so_unless_it_must_be_exact() {
    let run = |rates, flags| backtest(rates, &format!("--slo=600ms --policy=fixed:900{flags}"));
    let (long, short) = ("0,4000\n2600,4000\n", "0,4000\n100,4000\n");
    assert!(run(long, " --target=99%")["exact"] == false);
    assert!(run(long, " --target=99% --exact")["exact"] == true);
    assert!(run(long, " --target=99.999%")["exact"] == true, "a sample cannot judge so few misses");
    assert!(run(short, "")["exact"] == true && run(short, " --short-cut")["exact"] == false);
    let said = |flags: &str| {
        let command = format!("backtest wave --slo=600ms --service-time=200ms --short-cut {flags}");
        let output = super::simuscale(&command.split(' ').collect::<Vec<_>>());
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(said("--policy=fixed:20").contains("--exact simulates every request"));
    assert!(said("--policy=latency:600ms").contains("may be off by a tenth"));
    assert!(said("--policy=fixed:20 --target=99.99%").contains("too small to tell"));
    for flag in ["--stream=150ms:25ms:4%", "--telemetry=prometheus:30s"] {
        assert!(said(flag).contains("--short-cut: it needs rates"), "{flag}");
    }
}
