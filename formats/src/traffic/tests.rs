mod formats;
mod gaps;
mod inference;
mod rows;
mod series;
mod wrappers;

use std::io::{Cursor, Write};

use super::*;

fn sample(name: &str) -> Recording {
    Recording::read(&format!("{}/samples/{name}", env!("CARGO_MANIFEST_DIR")), None, 1).unwrap()
}

fn flags(words: &[&str]) -> TrafficArgs {
    #[derive(clap::Parser)]
    struct Command {
        #[command(flatten)]
        args: TrafficArgs,
    }
    <Command as clap::Parser>::parse_from([&["backtest"], words].concat()).args
}

fn sample_text(name: &str) -> String {
    std::fs::read_to_string(format!("{}/samples/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// A doubt is an error here, as it is for a command that needs the latencies.
fn parse_with(bytes: impl Into<Vec<u8>>, words: &[&str]) -> anyhow::Result<Recording> {
    let args = flags(words);
    let mut reading = Reading::new(&args);
    reading.add("", InputFile::new(Box::new(Cursor::new(bytes.into())))?)?;
    let recording = reading.finish(1)?;
    ensure_within_limits(&recording.traffic)?;
    recording.doubt.clone().map_or(Ok(recording), |doubt| Err(anyhow::Error::msg(doubt)))
}

fn parse(bytes: impl Into<Vec<u8>>) -> anyhow::Result<Recording> {
    parse_with(bytes, &[])
}

#[track_caller]
fn assert_refused(text: &str, words: &[&str], cause: &str) {
    let error =
        format!("{:#}", parse_with(text, words).map(|recording| recording.statement).unwrap_err());
    assert!(error.contains(cause), "{text:.200}: {error}");
}

#[track_caller]
fn assert_says(recording: &Recording, phrase: &str) {
    let said = [&recording.statement[..], &recording.notes[..]].concat().join("\n");
    assert!(said.contains(phrase), "{phrase:?} is not in:\n{said}");
}

/// The number of requests, and their mean service time in whole milliseconds.
fn summary(recording: &Recording) -> (f64, Option<f64>) {
    (recording.traffic.expected_requests(), service_ms(recording).map(f64::round))
}

/// 50 requests in 5 s with a mean of 200 ms. The line has `END` for a timestamp and `CLF` for one in the common
/// log format, `MILLIS`, `MICROS` or `SECONDS` for the latency, and `INDEX` for a counter.
fn log_of(line: &str) -> String {
    let one = |index: u32| {
        let ms = 160 + 20 * (index % 5);
        let end_ms = 10_013 + 100 * index + ms;
        let fields = [
            ("END", format!("2025-03-14T10:00:{}.{:03}Z", end_ms / 1_000, end_ms % 1_000)),
            ("CLF", format!("14/Mar/2025:10:00:{} +0000", end_ms / 1_000)),
            ("MILLIS", ms.to_string()),
            ("MICROS", (1_000 * ms).to_string()),
            ("SECONDS", format!("0.{ms}")),
            ("INDEX", (1_500_000 + index).to_string()),
        ];
        fields.iter().fold(format!("{line}\n"), |line, (name, value)| line.replace(name, value))
    };
    (0..50).map(one).collect()
}

const COMBINED: &str =
    r#"192.0.2.1 - - [CLF] "GET /a?b=1 HTTP/1.1" 200 512 "-" "shopper/1.0 (X11; \"x\")""#;
const ALL_OF_LOG: (f64, Option<f64>) = (50.0, Some(200.0));

fn service_ms(recording: &Recording) -> Option<f64> {
    recording.service_time.as_ref().map(|fitted| 1e3 * fitted.0.mean_s())
}

#[test]
fn real_programs_agree_on_the_same_twelve_requests() {
    for name in
        ["nginx-timed.log", "nginx-keyed.log", "nginx-json.log", "apache.log", "k6.json", "k6.csv"]
    {
        let recording = sample(name);
        assert_eq!(
            (recording.traffic.expected_requests(), recording.skipped_lines),
            (12.0, 0),
            "{name}"
        );
        assert!((100.0..107.0).contains(&service_ms(&recording).unwrap()), "{name}");
    }
    let untimed = sample("nginx-combined.log");
    assert_eq!((untimed.traffic.expected_requests(), service_ms(&untimed)), (12.0, None));
}

#[test]
fn a_failed_request_is_load_but_no_service_time() {
    for name in ["envoy.log", "envoy-json.log", "jmeter.csv"] {
        let recording = sample(name);
        assert_eq!(
            recording.traffic,
            Traffic::Requests { times_s: vec![0.25, 1.5, 2.0], service_s: Vec::new() },
            "{name}"
        );
        assert_eq!(service_ms(&recording).map(f64::round), Some(105.0), "{name}");
    }
}

#[test]
fn monitoring_exports_become_rates() {
    assert_eq!(sample("prometheus-rate.json").traffic.expected_requests(), 12.0);
    assert_eq!(sample("prometheus-counter.json").traffic.expected_requests(), 10.0);
    assert_eq!(
        sample("grafana.csv").traffic,
        Traffic::Rates {
            steps: vec![(0.0, 10.0), (30.0, 1_200.0), (60.0, 20.5)],
            duration_s: 90.0
        }
    );
}

#[test]
fn every_spelling_of_a_rate_file_reads_alike() {
    let clean = "time_s,rps\n0,1.5\n60,20\n";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(clean.as_bytes()).unwrap();
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean,
        "time,rps\n(s),(1/s)\n0,1.5\n60,20",
        "\u{feff}Load test\r\n\r\nTime (s);RPS\r\n60;20\r\n;\r\n0;1,5\r\n",
        "rps\ttimestamp\n1.5\t2024-01-02T11:00:00+01:00\n20\t2024-01-02T10:01:00Z",
        "time,count\n1/2/2024 9:59:00 AM,90\n1/2/2024 10:00:00 AM,1200",
        "time_s,rps\n1704189600000,1.5\n1704189660000,20",
    ];
    for bytes in texts.map(Vec::from).into_iter().chain([gzip.finish().unwrap(), utf16]) {
        assert_eq!(
            parse(bytes).unwrap().traffic,
            Traffic::Rates { steps: vec![(0.0, 1.5), (60.0, 20.0)], duration_s: 120.0 }
        );
    }
}

#[test]
fn lines_are_sorted_by_arrival_and_bad_ones_are_shown() {
    let line = |end_s: &str, took_s: &str| {
        format!("192.0.2.1 170418960{end_s} \"GET / HTTP/1.1\" 200 5 {took_s}\n")
    };
    let recording = parse(line("3.000", "0.250") + "garbage\n" + &line("3.500", "3.000")).unwrap();
    assert_eq!(
        recording.traffic,
        Traffic::Requests { times_s: vec![0.5, 2.75], service_s: Vec::new() }
    );
    assert_eq!(recording.notes, ["Skipped 1 of 3 lines:\n  line 2 is not a request: \"garbage\""]);
    let own = parse("time_s,service_ms\n2,100\n1,300\n1,200").unwrap().traffic;
    assert_eq!(
        own,
        Traffic::Requests { times_s: vec![1.0, 1.0, 2.0], service_s: vec![0.3, 0.2, 0.1] }
    );
}

#[test]
fn whole_seconds_are_spread_within_themselves() {
    let traffic = parse(format!("time\n{}", "2024-01-02 10:00:07\n".repeat(100))).unwrap().traffic;
    assert!((30..70).contains(&traffic.arrivals(1).filter(|arrival| arrival.time_s < 0.5).count()));
    assert_eq!(traffic.duration_s(), 1.0);
}

#[test]
fn queueing_is_not_taken_for_service_time() {
    let (mut log, mut free_s) = (String::from("time_s,latency_s\n"), 0.0_f64);
    for arrival in Traffic::steady(8.0, 1_000.0).arrivals(1) {
        free_s = free_s.max(arrival.time_s) + 0.1;
        log += &format!("{},{}\n", arrival.time_s, free_s - arrival.time_s);
    }
    assert_eq!(service_ms(&parse(log).unwrap()).map(f64::round), Some(100.0));
}

#[test]
fn a_huge_log_is_kept_as_counts() {
    let mut requests = Requests::default();
    for index in (0..2_100_000).rev() {
        let stamp_s = 1.7e9 + f64::from(index / 700_000) + 0.5;
        requests
            .add(Entry {
                stamp_s,
                marks_end: false,
                latency_s: None,
                is_served: true,
                is_ignored: None,
            })
            .unwrap();
    }
    assert_eq!(
        requests.finish(1).unwrap().traffic,
        Traffic::Counts { per_second: vec![700_000; 3] }
    );
}

#[test]
fn what_is_unclear_or_past_a_limit_is_refused_with_its_cause() {
    for (text, cause) in [
        ("", "empty"),
        ("hello\nworld", "no header such as"),
        ("time_s,rps\n0,5", "two or more times"),
        ("time_s,rps\n0,0\n9,0", "no requests"),
        ("time_s,rps\n0,5\n1,x\n2,y", "most of it cannot be read"),
        ("time_s,load\n0,5\n10,6", "name it rps"),
        ("time_s,latency\n0.5,5", "unit of the column"),
        ("time,rps\n01/02/2024 10:00,5\n02/02/2024 10:00,6", "day or the month first"),
        ("time,rps\n45356.9986,5\n45356.9993,6", "day numbers"),
        ("time_s,rps\n0,2e6\n1,1", "1,000,000 requests/s"),
        ("time_s,rps\n0,1e6\n86400,1", "10 billion"),
        ("time_s,rps\n0,1\n4e7,1", "366 days"),
        ("time_s\n0\n4e7", "366 days"),
        (&format!("time_s\n1\n\"{}", "9".repeat(2 << 20)), "1 MiB"),
        (&format!("{{\"time\":1}}\n{}", "9".repeat(2 << 20)), "1 MiB"),
    ] {
        let error = format!("{:#}", parse(text).unwrap_err());
        assert!(error.contains(cause), "{text:.60}: {error}");
    }
}

#[test]
fn a_coordinators_history_and_a_pattern_are_traffic() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let database = rusqlite::Connection::open(file.path()).unwrap();
    database.execute_batch(include_str!("../../samples/history-v1.sql")).unwrap();
    let read = |service| Recording::read(file.path().to_str().unwrap(), Some(service), 1);
    let recording = read("edge/api").unwrap();
    assert_eq!(recording.traffic, Traffic::Counts { per_second: vec![40, 44] });
    assert_eq!(service_ms(&recording).map(f64::round), Some(200.0));
    assert!(format!("{:#}", read("web").unwrap_err()).contains("--service: edge/api"));
    assert_eq!(read_traffic("on-and-off:0:10:80s").unwrap().expected_requests(), 400.0);
}
