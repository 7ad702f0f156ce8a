use sim::scenario::ScenarioOutcome;

use super::*;

const API: &str = "[[service]]\nname = 'api'\nslo = { latency = '600ms' }\n";

fn run(text: &str) -> Result<ScenarioOutcome, String> {
    parse(text, Path::new(""), 1).map_err(|error| format!("{error:#}"))?.run(1, &mut || {})
}

#[test]
fn one_service_in_one_cluster_is_a_backtest() {
    let text = format!(
        "duration = '5m'\n{API}service_time = 'lognormal:200ms:0.3'\ntraffic = [{{ pattern = 'step', rps = [5, 25] }}]"
    );
    let service = parse(&text, Path::new(""), 1).unwrap().services.remove(0);
    let setup = sim::Setup {
        spec: service.spec,
        replica: service.replica,
        service_time: service.service_time,
        initial: 1,
        seed: 1,
        wants_latencies: false,
    };
    let (alone, whole) = (
        sim::run(&setup, &service.traffic[0].1, |_| {}),
        run(&text).unwrap().end_to_end[0].measures,
    );
    assert_eq!(
        (whole.requests, whole.starts, whole.violation_pct),
        (alone.requests, alone.starts, alone.violation_pct)
    );
    assert!((whole.mean_replicas / alone.mean_replicas - 1.0).abs() < 0.01);
}

#[test]
fn a_chain_of_two_m_m_1_queues_adds_up_as_theory_says() {
    let rest = "policy = 'fixed:1'\nservice_time = 'exponential:10ms'\n";
    let text = format!(
        "duration = '1h'\n{API}{rest}calls = ['db']\ntraffic = [{{ rps = 50 }}]\n{}{rest}network = '5ms'",
        API.replace("api", "db")
    );
    let mean_ms = run(&text).unwrap().end_to_end[0].measures.mean_ms;
    assert!((mean_ms / 45.0 - 1.0).abs() < 0.03, "{mean_ms}");
}

#[test]
fn a_full_queue_refuses_as_m_m_1_k_does() {
    let text = format!(
        "duration = '20m'\n{API}policy = 'fixed:1'\nservice_time = 'exponential:10ms'\nqueue = 3\ntraffic = [{{ rps = 100 }}]"
    );
    let measures = run(&text).unwrap().end_to_end[0].measures;
    assert!(
        (measures.failed as f64 / measures.requests as f64 / 0.2 - 1.0).abs() < 0.03,
        "{measures:?}"
    );
}

#[test]
fn overflow_goes_to_the_nearest_room_and_comes_home() {
    let clusters = "cluster = [{ name = 'edge', node = [{ name = 'a', cpu = 4 }] }, { name = 'far' }, { name = 'near', node = [{ name = 'b', cpu = 9 }] }]\n\
        link = [{ between = ['edge', 'far'], latency = '5s' }, { between = ['near', 'edge'], latency = '30ms' }]\n";
    let service = "policy = 'kpa:70%'\nservice_time = 'constant:100ms'\ncpu = 1\ntraffic = [{ cluster = 'edge', pattern = 'wave', rps = [1, 45] }]";
    let text = format!("duration = '20m'\n{clusters}{API}{service}");
    let elsewhere_s = |duration_s| {
        let scenario = Scenario { duration_s, ..parse(&text, Path::new(""), 1).unwrap() };
        let part = scenario.run(1, &mut || {}).unwrap().deployments.remove(0);
        assert!(part.measures.p99_ms < 1_000.0, "{part:?}");
        (part.mean_elsewhere * duration_s).round()
    };
    assert!(elsewhere_s(1_100.0) > 500.0);
    assert_eq!(elsewhere_s(1_100.0), elsewhere_s(1_200.0));
}

#[test]
fn services_share_the_room_from_the_first_second_and_the_rest_is_unplaced() {
    let clusters = "cluster = [{ name = 'edge', node = [{ name = 'a', cpu = 4 }] }, { name = 'near', node = [{ name = 'b', cpu = 2 }] }, { name = 'far', node = [{ name = 'c', cpu = 3 }] }, { name = 'unlinked' }]\n\
        link = [{ between = ['edge', 'far'], latency = '90ms' }, { between = ['near', 'edge'], latency = '30ms' }]\n";
    let rest = "policy = 'fixed:5'\nservice_time = 'constant:10ms'\ncpu = 1\ntraffic = [{ cluster = 'edge', rps = 1 }]\n";
    let text = format!("duration = '5m'\n{clusters}{API}{rest}{}{rest}", API.replace("api", "db"));
    let counts = |part: &sim::scenario::DeploymentOutcome| {
        let replicas = (part.measures.mean_replicas * 100.0).round() / 100.0;
        (replicas, part.mean_elsewhere, part.mean_unplaced, part.measures.starts)
    };
    let parts = run(&text).unwrap().deployments;
    assert_eq!(
        parts.iter().map(counts).collect::<Vec<_>>(),
        [(5.0, 1.0, 0.0, 0), (4.0, 4.0, 1.0, 0)]
    );
}

#[test]
fn a_plan_runs_as_planned_and_the_examples_keep_their_budget() {
    let plan = include_str!("../../../planner/tests/samples/scenario-v1.toml");
    for text in
        [plan, &plan.replace("cpu = 1.0\nmemory = \"128Mi\"", "cpu = 0.0\nmemory = \"0Mi\"")]
    {
        let parts = run(text).unwrap().deployments;
        assert_eq!(
            parts
                .iter()
                .map(|part| (&*part.cluster, part.measures.mean_replicas.round()))
                .collect::<Vec<_>>(),
            [("cloud", 2.0), ("edge", 1.0)]
        );
    }
    for text in [
        include_str!("../../../configs/scenarios/chain.toml"),
        include_str!("../../../configs/scenarios/edge-cloud.toml"),
    ] {
        assert!(run(text).unwrap().end_to_end[0].measures.keeps_objective());
    }
}

#[test]
fn a_fault_is_named() {
    let text = format!(
        "duration = '1m'\ncluster = [{{ name = 'c', node = [{{ name = 'n', max_replicas = 1 }}] }}]\n{API}service_time = 'constant:1ms'\ntraffic = [{{ rps = 1 }}]\n"
    );
    for (text, cause) in [
        (format!("version = 2\nnew = 1\n{text}"), "newer SimuScale"),
        (format!("{text}calls = ['api']"), "calls itself"),
        (format!("{text}calls = ['db']"), "no service named db"),
        (format!("{text}placement = {{ n = 2 }}"), "does not fit on the node n"),
        (format!("{text}slots = 2"), "unknown field `slots`"),
        (format!("{text}fuzzy = {{ step = 0 }}"), "fuzzy.step"),
        (text.replace("rps = 1", "rps = 2e6"), "1,000,000 requests/s"),
    ] {
        assert!(run(&text).is_err_and(|error| error.contains(cause)), "{cause}");
    }
}
