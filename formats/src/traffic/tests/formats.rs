//! Known formats, format strings, and several files.

use super::*;

#[test]
fn each_log_that_is_easy_to_misread_gives_its_requests() {
    for (name, format) in [
        ("aws-alb.log", "Application Load Balancer"),
        ("caddy-with-messages.log", "Caddy"),
        ("envoy-json-cri.log", "container runtime"),
        ("gunicorn-decimal.log", "word 10, in seconds"),
        ("haproxy.log", "HAProxy"),
        ("iis-w3c.log", "IIS"),
        ("istio-both-directions.log", "outbound calls (60)"),
        ("istio-timestamps.log", "Istio"),
        ("jmeter-transactions.csv", "totals of several requests (10)"),
        ("stray-line.log", "Stray: 1 request"),
        ("traefik-clf.log", "Traefik"),
        ("traefik-json.log", "`Duration`, in nanoseconds"),
    ] {
        let recording = sample(&format!("faults/{name}"));
        assert_eq!(summary(&recording), (30.0, Some(200.0)), "{name}");
        assert!(recording.traffic.duration_s() <= 4.0, "{name}");
        assert_says(&recording, format);
    }
}

#[test]
fn every_sample_with_paths_gives_them() {
    let folder = format!("{}/samples", env!("CARGO_MANIFEST_DIR"));
    let mut args = flags(&[]);
    let mut marks = |file: &str, pattern: &str| {
        args.log.ignore = vec![pattern.to_owned()];
        Recording::read_all(&[file.to_owned()], &args, 1)
            .ok()
            .map(|it| it.ignored.map(|it| it.marks))
    };
    let mut pathless = Vec::new();
    for file in files(std::slice::from_ref(&folder)).unwrap() {
        match marks(&file, "/*").filter(|_| file.ends_with(".log")) {
            Some(Some(all)) => assert!(all.iter().filter(|it| !**it).count() <= 2, "{file}"),
            Some(None) => pathless.push(file[folder.len()..].to_owned()),
            None => {}
        }
    }
    assert_eq!(
        pathless,
        ["/ecs.log", "/envoy-json.log", "/fastify.log", "/faults/envoy-json-cri.log"]
    );
}

#[test]
fn ignored_requests_are_marked_in_order_and_fitted_apart() {
    let text = "time_s;Referer URL;URL;latency_ms\n2.5;http://h/export/1;http://h/a;100\n1.5;-;/export/7?a=b;2000\n";
    let mut args = flags(&[]);
    args.log.ignore = vec!["/export/*".into()];
    let mut reading = Reading::new(&args);
    reading.add("", InputFile::new(Box::new(Cursor::new(text))).unwrap()).unwrap();
    let recording = reading.finish(1).unwrap();
    assert_eq!(summary(&recording).1, Some(100.0));
    let ignored = recording.ignored.unwrap();
    assert_eq!((ignored.marks, ignored.service_time.unwrap().mean_s()), (vec![true, false], 2.0));
}

#[test]
fn tomcats_milliseconds_are_asked_for() {
    let text = sample_text("faults/tomcat9-millis.log");
    assert_refused(&text, &[], "--latency-unit");
    assert_eq!(summary(&parse_with(text, &["--latency-unit", "ms"]).unwrap()), (30.0, Some(200.0)));
    // The arrivals are not in doubt, so the log still serves with a given service time.
    assert_eq!(summary(&sample("faults/tomcat9-millis.log")), (30.0, None));
}

#[test]
fn real_servers_give_their_requests_and_the_slow_ones_true_start() {
    let nginx = "log_format piped '$time_iso8601|$host|$request|$status|'\n  '$upstream_connect_time|$request_time|$http_user_agent';";
    let apache =
        r#"LogFormat "%v %h [%{%d/%b/%Y:%T}t.%{msec_frac}t %{%z}t] \"%r\" %>s %I %O %{ms}T" timed"#;
    let gunicorn = r#"%(h)s %(l)s %(u)s %(t)s "%(r)s" %(s)s %(b)s "%(f)s" "%(a)s" %(L)s"#;
    let haproxy = "%ci:%cp [%tr] %ft %b/%s %TR/%Tw/%Tc/%Tr/%Ta %ST %B %CC %CS %tsc %ac/%fc/%bc/%sc/%rc %sq/%bq %{+Q}r";
    for (name, words, requests) in [
        ("haproxy.log", &["--service", "api"][..], 13.0),
        ("haproxy.log", &["--service", "api", "--log-format", haproxy], 13.0),
        ("traefik.log", &["--service", "api"], 13.0),
        ("traefik-json.log", &["--service", "api"], 13.0),
        ("caddy.log", &[], 14.0),
        ("caddy-console.log", &[], 14.0),
        ("gunicorn.log", &[], 13.0),
        ("gunicorn.log", &["--log-format", gunicorn], 13.0),
        ("nginx-custom.log", &["--log-format", nginx], 13.0),
        ("apache-custom.log", &["--log-format", apache], 13.0),
    ] {
        let args = flags(words);
        let mut reading = Reading::new(&args);
        reading
            .add(name, InputFile::new(Box::new(Cursor::new(sample_text(name)))).unwrap())
            .unwrap();
        let found = reading.finish_requests().unwrap().0;
        let mean_ms = 1e3 * found.served_latencies_s().iter().sum::<f64>() / 13.0;
        assert!((284.0..295.0).contains(&mean_ms), "{name}: {mean_ms}");
        let traffic = found.finish(1).unwrap().traffic;
        assert_eq!(traffic.expected_requests(), requests, "{name}");
        // All arrived within 1.5 s, and the last ended 2.5 s later.
        assert!(traffic.duration_s() <= 3.0, "{name}: {}", traffic.duration_s());
    }
}

#[test]
fn typed_samples_agree_on_the_same_three_requests() {
    for (name, format) in [
        ("aws-classic.log", "Classic"),
        ("google-cloud.log", "Google"),
        ("heroku.log", "Heroku"),
        ("ecs.log", "Elastic"),
        ("fastify.log", "Fastify"),
        ("cloudfront.log", "without the origin (1)"),
        ("gin.log", "Gin"),
    ] {
        let recording = sample(name);
        assert_eq!(summary(&recording), (3.0, Some(105.0)), "{name}");
        assert!(recording.traffic.duration_s() <= 3.0, "{name}");
        assert_says(&recording, format);
    }
}

#[test]
fn a_format_string_settles_what_the_shape_cannot() {
    let envoy = r#"%START_TIME% %REQ(:PATH)% %BYTES_SENT% %DURATION% %RESPONSE_CODE%\n"#;
    for (format, line) in [
        (
            "$time_local $request $upstream_response_time $request_time $status",
            "CLF GET / HTTP/1.1 0.001, 0.002 : 0.003 SECONDS 200",
        ),
        (r#"$time_iso8601\t$http_user_agent\t${request_time}"#, "END\ta b c\tSECONDS"),
        (
            r#"log_format j escape=json '{"a":"$time_iso8601",' '"b":$request_time}';"#,
            r#"{"a":"END","b":SECONDS}"#,
        ),
        (r#"%h %t "%r" %>s %D %O"#, r#"::1 [CLF] "GET /\" HTTP/1.1" 200 MICROS 70000"#),
        ("%h %t &quot;%r&quot; %s %T", r#"::1 [CLF] "GET / HTTP/1.1" 200 SECONDS"#),
        ("%(t)s %(U)s %(M)s %(B)s", "[CLF] / MILLIS 70000"),
        (envoy, "END / 70000 MILLIS 200"),
    ] {
        assert_eq!(
            summary(&parse_with(log_of(line), &["--log-format", format]).unwrap()),
            ALL_OF_LOG,
            "{format}"
        );
    }
    let log = log_of(r#"::1 [CLF] "GET / HTTP/1.1" 200 MILLIS"#);
    assert_refused(&log, &["--log-format", r#"%h %t "%r" %s %D"#], "Tomcat 9");
    assert_refused(&log, &["--log-format", "$msec|$request_time"], "no line fits");
    assert_refused(&log, &["--log-format", "combined"], "the format string itself");
}

#[test]
fn w3c_follows_its_fields_as_they_change() {
    let iis = "#Fields: date time sc-substatus time-taken\n2024-01-02 10:00:01 0 100\n\
               #Fields: date time time-taken sc-bytes sc-substatus\n2024-01-02 10:00:02 300 9999 0\n";
    assert_eq!(summary(&parse(iis).unwrap()), (2.0, Some(200.0)));
    assert_refused(
        "#Fields: date time cs-method time-taken\n2024-01-02 10:00:01 GET 100\n",
        &[],
        "--latency-unit",
    );
}

#[test]
fn rotated_logs_are_one_log_in_any_order() {
    let whole = sample_text("faults/aws-alb.log");
    let (old, new) = whole.split_at(whole.match_indices('\n').nth(9).unwrap().0 + 1);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(old.as_bytes()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("a.log", new.into()),
        ("a.log.1", Vec::new()),
        ("a.log.2", old.into()),
        ("a.log.2.gz", gzip.finish().unwrap()),
    ];
    for (name, bytes) in files {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let read = || Recording::read(folder.path().to_str().unwrap(), None, 1);
    let recording = read().unwrap();
    assert_eq!(recording.traffic, parse(whole).unwrap().traffic);
    for phrase in ["Read 2 files as an AWS", "a.log.1.", "as copies of other files"] {
        assert_says(&recording, phrase);
    }
    std::fs::write(folder.path().join("rates.csv"), "time_s,rps\n0,1\n9,1").unwrap();
    assert!(format!("{:#}", read().unwrap_err()).contains("only one kind"));
}

#[test]
fn the_statement_has_the_format_the_fields_the_span_and_what_was_left_out() {
    assert_eq!(
        sample("faults/istio-both-directions.log").statement,
        [
            "Read an Envoy or Istio log. Latency: `duration`, in milliseconds. Times: `start_time`, each request's start.",
            "Service: `api`.",
            "Span: 30 requests from 2025-03-14 10:00:00 UTC to 2025-03-14 10:00:02 UTC.",
            "Left out: outbound calls (60).",
        ]
    );
}

#[test]
fn a_damaged_sample_is_read_or_refused_without_a_panic() {
    use rand::RngExt;
    let pieces = [
        "\"",
        "[",
        "]",
        "{",
        "}",
        "\\",
        ",",
        " ",
        ":",
        "=",
        "\n",
        "é",
        "-",
        "1e308",
        "99999999999999999999",
        "NaN",
        "",
    ];
    let (mut rng, mut read) = (sim::seeded(1, 0), 0);
    let samples = files(&[format!("{}/samples", env!("CARGO_MANIFEST_DIR"))]).unwrap();
    for path in samples.iter().cycle().take(4 * samples.len()) {
        let text = std::fs::read_to_string(path).unwrap();
        let mut letters: Vec<char> =
            text.split_inclusive('\n').take(4).flat_map(str::chars).collect();
        for _ in 0..rng.random_range(1..6) {
            let start = rng.random_range(0..=letters.len());
            let end = letters.len().min(start + rng.random_range(0..4));
            letters.splice(start..end, pieces[rng.random_range(0..pieces.len())].chars());
        }
        read += usize::from(parse(letters.into_iter().collect::<String>()).is_ok());
    }
    assert!(read > samples.len(), "only {read} were read");
}
