//! Rates, counts and counters.

use super::*;

/// Ten minutes, with a row for each of `cells` in each.
fn table(titles: &str, cells: &[&str]) -> String {
    let row = |minute: u32| {
        cells.iter().map(move |cells| format!("2025-03-14 10:0{minute}:00,{cells}\n"))
    };
    format!("Time,{titles}\n") + &(0..10).flat_map(row).collect::<String>()
}

/// Ten minutes of each series, from its labels, its first value and its rise in a minute.
fn answer(series: &[(&str, f64, f64)]) -> String {
    let one = |(labels, first, rise): &(&str, f64, f64)| {
        let sample = |minute: u32| {
            format!("[{},\"{}\"]", 1_741_946_400 + 60 * minute, first + rise * f64::from(minute))
        };
        format!(
            r#"{{"metric":{{{labels}}},"values":[{}]}}"#,
            (0..10).map(sample).collect::<Vec<_>>().join(",")
        )
    };
    format!("[{}]", series.iter().map(one).collect::<Vec<_>>().join(","))
}

#[track_caller]
fn assert_ten_a_second(text: &str, words: &[&str]) -> Recording {
    let recording =
        parse_with(text, words).unwrap_or_else(|error| panic!("{text:.200}: {error:#}"));
    let Traffic::Rates { steps, .. } = &recording.traffic else {
        panic!("{text:.200} is not read as rates")
    };
    assert!(steps.iter().all(|step| (step.1 - 10.0).abs() < 1e-6), "{text:.200}: {steps:?}");
    recording
}

#[test]
fn each_export_that_is_easy_to_misread_gives_its_rate() {
    for (name, duration_s, phrase) in [
        ("grafana-per-minute.csv", 600.0, "requests a minute"),
        ("grafana-with-total.csv", 600.0, "the total of the others (`Total`)"),
        ("grafana-cloudwatch-count.csv", 600.0, "--values"),
        ("prometheus-buckets.json", 600.0, "histogram buckets"),
        ("prometheus-gap.json", 1_200.0, "no data for 55m"),
    ] {
        let recording = assert_ten_a_second(&sample_text(&format!("faults/{name}")), &[]);
        assert_eq!(recording.traffic.duration_s(), duration_s, "{name}");
        assert_says(&recording, phrase);
    }
}

#[test]
fn the_unit_comes_from_the_cells_the_title_or_the_flag() {
    for (title, cell) in [
        ("api", "0.6K ops/m"),
        ("api", "600 rpm"),
        ("api", "36 K req/h"),
        ("requests", "10 req/s"),
        ("Requests per minute", "600"),
        ("api (req/min)", "600"),
        ("sum(rate(http_requests_total[5m])) * 60", "600"),
        ("sum(increase(http_requests_total[5m]))", "3000"),
        ("Hits", "600"),
        ("Count of records", "600"),
    ] {
        assert_ten_a_second(&table(title, &[cell]), &[]);
    }
    assert_says(&assert_ten_a_second(&table("api", &["10"]), &[]), "--values");
    for (values, cell) in [("count", "600"), ("per-minute", "600"), ("per-5m", "3000")] {
        assert_ten_a_second(&table("api", &[cell]), &["--values", values]);
    }
}

#[test]
fn each_request_is_counted_once() {
    for text in [
        table("5xx,All requests", &["1 req/s,10 req/s"]),
        table("api,api-1,api-2", &["10,6,4"]),
        table("cart,stock,search", &["2,3,5"]),
        table("/api/all,/items", &["4,6"]),
        table("east total,west total,total errors", &["6,4,1"]),
        table("avg,max,last week", &["10,14,9"]),
        table("RequestCount_Sum,HTTPCode_Target_5XX_Count_Sum,TargetResponseTime", &["600,6,0.2"]),
        table("Count of records", &["600"]).replace("Time", "@timestamp per minute"),
        answer(&[(r#""__name__":"job:requests_count:rate5m""#, 10.0, 0.0)]),
        answer(&[(r#""__name__":"envoy_cluster_upstream_rq""#, 50.0, 600.0)]),
        table("0.1,0.5,+Inf", &["2,8,10"]),
        table("0.1,0.5,+Inf", &["2,7,1"]),
        table(r#""{le=""0.1""}","{le=""+Inf""}""#, &["2,10"]),
        table("api,p95 latency,CPU", &["10 req/s,250,40%"]),
        table("Name,Requests/s", &["/a,6", "/b,4", "Aggregated,10"]),
        table("code,rps", &["200,9", "500,1"]),
        answer(&[(r#""code":"200""#, 6.0, 0.0), (r#""code":"500""#, 4.0, 0.0), ("", 10.0, 0.0)]),
        answer(&[
            (r#""reporter":"source""#, 10.0, 0.0),
            (r#""reporter":"destination""#, 10.0, 0.0),
        ]),
        answer(&[
            (r#""__name__":"d_seconds_bucket","le":"+Inf""#, 0.0, 600.0),
            (r#""__name__":"d_seconds_count""#, 0.0, 600.0),
            (r#""__name__":"d_seconds_sum""#, 0.0, 120.0),
        ]),
        answer(&[
            (r#""__name__":"d_bucket","le":"1""#, 0.0, 60.0),
            (r#""__name__":"d_bucket","le":"+Inf""#, 0.0, 600.0),
        ]),
    ] {
        assert_ten_a_second(&text, &[]);
    }
}

#[test]
fn a_service_is_picked_by_label_or_by_column() {
    let services = answer(&[(r#""service":"api""#, 10.0, 0.0), (r#""service":"web""#, 70.0, 0.0)]);
    assert_says(&parse(services.clone()).unwrap(), "`api` 10.0, `web` 70.0");
    assert_ten_a_second(&services, &["--service", "api"]);
    assert_ten_a_second(&table("api-1,api-2,web", &["6,4,70"]), &["--service", "api"]);
    assert_refused(&services, &["--service", "cart"], "one of `api`, `web`");
}

#[test]
fn what_is_no_rate_is_refused() {
    let counter = answer(&[("", 50_000.0, 600.0)]);
    assert_refused(&counter, &[], "--values counter");
    assert_refused(&table("api", &["200 kB/s"]), &[], "holds no rate");
    assert_refused("Time,Hits\n45730.416667,6\n45730.417361,6\n45730.418056,6", &[], "day numbers");
    assert_ten_a_second(&counter, &["--values", "counter"]);
    assert_refused(&answer(&[(r#""le":"0.1""#, 2.0, 0.0)]), &[], "+Inf");
    assert_refused(&answer(&[(r#""quantile":"0.5""#, 2.0, 0.0)]), &[], "not a number of requests");
    let two =
        answer(&[(r#""__name__":"a_total""#, 0.0, 600.0), (r#""__name__":"b_total""#, 0.0, 60.0)]);
    assert_refused(&two, &[], "several metrics");
    assert_ten_a_second(&two, &["--service", "a_total"]);
}

#[test]
fn series_that_were_scraped_at_different_moments_add_up() {
    let late = answer(&[(r#""pod":"b""#, 4.0, 0.0)]).replace("0,\"4\"", "7.5,\"4\"");
    assert_ten_a_second(
        &answer(&[(r#""pod":"a""#, 6.0, 0.0)]).replace("}]", &format!("}},{}", &late[1..])),
        &[],
    );
}

#[test]
fn an_exports_gap_is_cut_but_our_own_rates_hold() {
    let export = table("api", &["10 req/s"]).replace("10:04:00,10 req/s", "10:04:00,");
    assert_eq!(assert_ten_a_second(&export, &[]).traffic.duration_s(), 540.0);
    assert_eq!(assert_ten_a_second(&export, &["--gaps", "keep"]).traffic.duration_s(), 600.0);
    let one_gone = table("a,b", &["6,4"]).replace("10:04:00,6,4", "10:04:00,6,");
    assert_says(&parse(one_gone).unwrap(), "no data for `b`");
    let stray = table("count", &["600"]) + "2025-04-14 10:00:00,600\n";
    assert_eq!(assert_ten_a_second(&stray, &[]).traffic.duration_s(), 660.0);
    let own = assert_ten_a_second("time_s,rps\n0,10\n10,10\n20,10\n30,10\n900,10\n910,10", &[]);
    assert_eq!(own.traffic.duration_s(), 920.0);
    assert_says(&own, "The rate before holds");
}
