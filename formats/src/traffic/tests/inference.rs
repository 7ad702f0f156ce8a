//! Logs in no known format.

use super::*;

#[test]
fn a_latency_is_found_where_its_name_or_its_form_tells() {
    let tails = [
        "SECONDS",
        "0.001 0.002 SECONDS",
        "812 SECONDS 0.150, 0.010 .",
        "SECONDS000",
        "MICROS",
        "INDEX MILLISms",
        "(MILLIS ms) 4",
        "uct=0.001 rt=SECONDS",
        "duration_ms=MILLIS 0.001",
        "request_time: SECONDS",
    ];
    let others = [
        r#"END level=info method=GET status=200 took=MILLISms"#,
        "END GET /a 200 512 - MILLIS.000 ms",
        "[pid: 7] [Fri Mar 14 10:00:01 2025] GET /a => generated 512 bytes in MILLIS msecs (HTTP/1.1 200)",
        r#"{"time":"END","status":200,"duration":MICROS000}"#,
        "time:[CLF]\treq:GET / HTTP/1.1\tstatus:200\treqtime:SECONDS",
        r#"{"@timestamp":"END","http":{"status_code":200,"duration_us":MICROS},"db":{"duration_ms":3}}"#,
        r#"{"time":"END","status":200,"latency":MICROS000,"latency_human":"MILLISms"}"#,
        r#"{"when":"END","method":"GET","elapsed":"00:00:0SECONDS"}"#,
    ];
    for line in
        tails.map(|tail| format!("{COMBINED} {tail}")).into_iter().chain(others.map(str::to_owned))
    {
        assert_eq!(
            parse(log_of(&line)).map(|found| summary(&found)).map_err(|error| error.to_string()),
            Ok(ALL_OF_LOG),
            "{line}"
        );
    }
    assert_eq!(summary(&parse(log_of(COMBINED)).unwrap()), (50.0, None));
}

#[test]
fn a_number_in_doubt_is_asked_about_and_the_flag_settles_it() {
    let json = |fields: &str| format!(r#"{{"time":"END","status":200,{fields}}}"#);
    for (line, question, field) in [
        (format!("{COMBINED} MILLIS"), "--latency-unit", "10:ms"),
        (format!("{COMBINED} MILLIS.125"), "--latency-unit", "10:ms"),
        (format!("{COMBINED} 812 MICROS"), "`10` (812), `11` (160000)", "11:us"),
        (json(r#""duration":MILLIS"#), "`duration` is typically 200", "duration:ms"),
        (json(r#""request_time":MILLIS"#), "--latency-unit", "request_time:ms"),
        (json(r#""a":{"spent":SECONDS},"rows":3"#), "`a.spent` (0.16), `rows` (3)", "a.spent:s"),
        (
            json(r#""request":{"method":"GET","uri":"/"},"duration":MILLIS"#),
            "--latency-unit",
            "duration:ms",
        ),
        ("END,MILLIS".to_owned(), "--latency-unit", "Latency:ms"),
    ] {
        let log =
            if line.starts_with("END") { "time,latency\n" } else { "" }.to_owned() + &log_of(&line);
        assert_refused(&log, &[], question);
        assert_eq!(
            summary(&parse_with(log, &["--latency-field", field]).unwrap()),
            ALL_OF_LOG,
            "{line}"
        );
    }
}

#[test]
fn a_size_a_counter_or_a_process_id_is_no_latency() {
    let bytes_sent = log_of(&format!("{} MILLIS312", COMBINED.replace("512", "MICROS")));
    assert_refused(&bytes_sent, &[], "unclear");
    for tail in ["INDEX", "31337"] {
        assert_refused(&log_of(&format!("{COMBINED} {tail}")), &[], "unclear");
    }
}

#[test]
fn a_flag_that_fits_nothing_lists_what_would() {
    let log = log_of(r#"{"time":"END","status":200,"path":"/a","took_ms":MILLIS}"#);
    assert_refused(&log, &["--latency-field", "spent:ms"], "`took_ms` (160)");
    assert_refused(&log, &["--latency-field", "path:ms"], "holds no numbers");
    assert_refused(&log, &["--service", "api"], "names no services");
    assert_refused(&log, &["--values", "count"], "does not apply");
    assert_refused(&log_of("GET /a 200 MILLIS ms"), &[], "--timestamps");
    assert_refused(
        &log_of(r#"{"time":"END","rps":10}"#),
        &[],
        "none of its first lines is a request",
    );
}

#[test]
fn the_flags_say_which_time_it_is() {
    let log = r#"{"at":1704189601.5,"time":"2024-01-02T10:00:09Z","status":200,"took_ms":1250}"#;
    let arrival_s =
        |words: &[&str]| parse_with(log, words).unwrap().traffic.arrivals(1).next().unwrap().time_s;
    assert_eq!(arrival_s(&["--time-field", "at"]), 0.25);
    assert_eq!(arrival_s(&["--time-field", "at", "--times", "start"]), 0.5);
}

#[test]
fn times_that_are_in_order_only_with_the_latency_added_are_starts() {
    let line = |index: u32| {
        let took_ms = 100 + 400 * (index % 2);
        format!(
            "{{\"time\":{},\"status\":200,\"took_ms\":{took_ms}}}\n",
            1_741_946_400_000 + u64::from(1_000 + 50 * index - took_ms)
        )
    };
    assert_says(&parse((0..20).map(line).collect::<String>()).unwrap(), "each request's start");
    assert_says(
        &parse(log_of(r#"{"time":"END","status":200,"took_ms":MILLIS}"#)).unwrap(),
        "each request's end",
    );
}
