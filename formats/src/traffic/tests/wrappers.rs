//! Prefixes and envelopes around every kind of line.

use super::*;

#[test]
fn every_wrapper_comes_off_every_format() {
    let lines = [
        format!("{COMBINED} INDEX \"api@file\" \"http://a\" MILLISms"),
        format!("{COMBINED} MICROS"),
        r#"[END] "GET / HTTP/1.1" 200 - 0 12 MILLIS 99 "-" "curl" "1" "api" "192.0.2.1:80""#.to_owned(),
        r#"{"start_time":"END","response_code":200,"duration":MILLIS}"#.to_owned(),
        r#"END shop 192.0.2.1:1 192.0.2.2:80 0.000 SECONDS 0.000 200 200 0 1 "GET http://a/ HTTP/1.1""#.to_owned(),
    ];
    let wrappers = [
        "END LINE",
        "[pod/api-7d9f-x2x4z/app] LINE",
        "[pod/api-7d9f-x2x4z/app] END LINE",
        "END stderr F LINE",
        "api-1  | LINE",
        "Mar 14 10:00:00 node1 MyApi[77]: LINE",
        "\x1b[36mshop_api_1  |\x1b[0m END LINE",
        "api-7d9f-x2x4z app LINE",
        "Mar  4 10:00:00 node1 api[77]: LINE",
        "<190>Mar 14 10:00:00.173000 node1 docker/0f3a[7]: LINE",
        "2025-03-14T10:00:00.173000+01:00 node1 api: LINE",
        "2025-03-14T10:00:00+0100 node1 api[77]: LINE",
        "Fri 2025-03-14 10:00:00 UTC node1 api[77]: LINE",
        "<134>1 END node1 api 77 - [meta a=\"b\"] LINE",
        r#"{"log":JSON,"stream":"stdout","time":"END"}"#,
        r#"{"__REALTIME_TIMESTAMP":"1741946400173000","MESSAGE":JSON}"#,
        r#"{"timestamp":1741946400173,"message":JSON}"#,
    ];
    for line in lines {
        let format = |recording: &Recording| {
            recording.statement[0].split([',', '.']).next().unwrap().to_owned()
        };
        let bare = parse(log_of(&line)).unwrap();
        assert_eq!(summary(&bare), ALL_OF_LOG, "{line}");
        for wrapper in wrappers {
            let text = wrapper
                .replace("LINE", &line)
                .replace("JSON", &serde_json::to_string(&line).unwrap());
            let wrapped = parse(log_of(&text)).unwrap();
            assert_eq!(
                (format(&wrapped), summary(&wrapped)),
                (format(&bare), ALL_OF_LOG),
                "{text}"
            );
            assert_eq!(wrapped.traffic, bare.traffic, "{text}");
        }
    }
}

#[test]
fn a_line_that_the_runtime_split_is_joined() {
    let pieces = "END stdout P {\"status\":200,\"took\nEND stdout F _ms\":MILLIS}";
    assert_eq!(summary(&parse(log_of(pieces)).unwrap()), ALL_OF_LOG);
}

#[test]
fn containers_that_share_a_file_are_told_apart() {
    let log = log_of(&format!(
        "proxy-1 | {COMBINED} INDEX \"a@file\" \"http://a\" 900ms\napi-2 | {COMBINED} SECONDS"
    ));
    assert_says(&parse(log.clone()).unwrap(), "The lines of `api` are in another format");
    assert_eq!(summary(&parse_with(log, &["--service", "api"]).unwrap()), ALL_OF_LOG);
}

#[test]
fn json_may_be_an_array_indented_or_within_a_collectors_object() {
    let lines =
        log_of(r#"{"start_time":"END","path":"/\"}{","response_code":200,"duration":MILLIS}"#);
    let objects: Vec<serde_json::Value> =
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for text in [
        serde_json::to_string(&objects).unwrap(),
        serde_json::to_string_pretty(&objects).unwrap(),
        objects.iter().map(|object| format!("{object:#}\n")).collect(),
        objects.iter().map(|object| format!("{{\"jsonPayload\":{object}}}\n")).collect(),
    ] {
        assert_eq!(summary(&parse(text).unwrap()), ALL_OF_LOG);
    }
}

#[test]
fn an_unknown_prefix_and_older_fields_do_not_shift_envoys_duration() {
    for line in [
        r#"END ecs/envoy/0f3a [END] "GET / HTTP/1.1" 200 - 0 12 MILLIS 99 "-" "curl" "1" "api" "192.0.2.1:80""#,
        r#"a.log:[END] "GET / HTTP/1.1" 200 - "-" "-" 0 135 MILLIS 2 "-" "curl" "1" "api" "192.0.2.1:80" inbound|80|http|api"#,
    ] {
        assert_eq!(summary(&parse(log_of(line)).unwrap()), ALL_OF_LOG, "{line}");
    }
}
