//! Rows that are not the service's requests.

use super::*;

fn ingress(upstream: &str, latency: &str) -> String {
    format!("{COMBINED} 96 {latency} [{upstream}] [] 192.0.2.7:80 512 {latency} 200 id")
}

fn istio(cluster: &str, authority: &str, latency: &str) -> String {
    format!(
        r#"[END] "GET / HTTP/1.1" 200 - via_upstream - "-" 0 5 {latency} 1 "-" "curl" "id" "{authority}" "192.0.2.7:80" {cluster} - - - - default"#
    )
}

#[test]
fn a_proxys_services_are_listed_and_one_can_be_picked() {
    let log = log_of(
        &[
            ingress("shop-api-80", "SECONDS"),
            ingress("shop-web-80", "0.005"),
            ingress("shop-web-80", "0.005"),
        ]
        .join("\n"),
    );
    assert_says(&parse(log.clone()).unwrap(), "--service: `shop-web-80` 100, `shop-api-80` 50.");
    for name in ["api", "shop-api-80"] {
        let recording = parse_with(log.clone(), &["--service", name]).unwrap();
        assert_eq!(summary(&recording), ALL_OF_LOG);
        assert_says(&recording, "other services (100");
    }
    assert_refused(&log, &["--service", "shop"], "fits several");
    assert_refused(&log, &["--service", "ap"], "one of `shop-web-80` 100, `shop-api-80` 50");
}

#[test]
fn a_whole_name_wins_over_a_part() {
    let log = log_of("END,api-v2,5\nEND,api,MILLIS");
    let words = ["--service", "api", "--service-field", "pool"];
    assert_eq!(
        summary(&parse_with(format!("time,pool,latency_ms\n{log}"), &words).unwrap()),
        ALL_OF_LOG
    );
}

#[test]
fn a_gateway_has_only_outbound_calls_and_they_are_its_requests() {
    let calls = [
        istio("outbound|80||api.shop.svc.cluster.local", "shop.example", "MILLIS"),
        istio("outbound|80||web.shop.svc.cluster.local", "shop.example", "5"),
        istio("-", "192.0.2.9", "0"),
    ];
    let log = log_of(&calls.join("\n"));
    let all = parse(log.clone()).unwrap();
    assert_eq!(all.traffic.expected_requests(), 100.0);
    assert_says(&all, "There are only outbound calls");
    assert_eq!(summary(&parse_with(log, &["--service", "api"]).unwrap()), ALL_OF_LOG);
}

#[test]
fn what_shares_a_log_with_the_requests_is_not_counted() {
    let request = r#"{"time":"END","method":"GET","status":200,"duration_ms":MILLIS}"#;
    let envoy = |cluster: &str, ms: &str| {
        format!(
            r#"{{"start_time":"END","response_code":200,"duration":{ms},"upstream_cluster":"{cluster}"}}"#
        )
    };
    let nginx_error = r#"2025/03/14 10:00:00 [error] 7#7: *1 timed out, client: 192.0.2.1, request: "GET / HTTP/1.1", host: "a""#;
    let text = format!("{COMBINED} SECONDS");
    for (line, other) in [
        (request, r#"{"time":"END","method":"GET","msg":"started"}"#),
        (request, r#"{"time":"END","msg":"query","duration_ms":3}"#),
        (
            request,
            r#"{"time":"END","method":"GET","status":200,"duration_ms":3,"direction":"outbound"}"#,
        ),
        (&envoy("inbound|80||", "MILLIS"), &envoy("PassthroughCluster", "3")),
        (&text, nginx_error),
        (&text, "END INFO cache warmed in 0.500"),
        (
            &text,
            r#"::1 - - [CLF] "OPTIONS * HTTP/1.0" 200 126 "-" "Apache (internal dummy connection)" 0.001"#,
        ),
    ] {
        let recording = parse(log_of(&[other, line, other].join("\n"))).unwrap();
        assert_eq!(summary(&recording), ALL_OF_LOG, "{other}");
        assert_says(&recording, "(100)");
    }
}

#[test]
fn jmeters_totals_are_known_without_their_message_too() {
    let header = "timeStamp,elapsed,label,threadName,URL\n";
    let redirect = "1704189600100,400,home,a,http://a/\n1704189600100,100,home-0,a,http://a/\n1704189600200,300,home-1,a,http://a/b\n";
    let recording = parse(format!("{header}{redirect}1704189600100,400,visit,a,null\n")).unwrap();
    assert_eq!(summary(&recording), (2.0, Some(200.0)));
}

#[test]
fn health_checks_are_pointed_out_and_can_be_left_out() {
    let log =
        log_of(&format!("{COMBINED} SECONDS\n{} 0.001", COMBINED.replace("shopper", "kube-probe")));
    assert_says(&parse(log.clone()).unwrap(), "Health checks are counted as requests (50)");
    assert_eq!(summary(&parse_with(log, &["--no-health-checks"]).unwrap()), ALL_OF_LOG);
}
