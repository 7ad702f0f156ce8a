use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc,
};

use common::units::Seconds;
use serde_json::json;

use super::*;

#[derive(Clone)]
struct Asked {
    line: String,
    headers: BTreeMap<String, String>,
    form: BTreeMap<String, String>,
}

/// `reply` gets each request with its number, and gives the status with any headers, and the body.
fn serve(
    reply: impl Fn(usize, &Asked) -> (&'static str, String) + Copy + Send + 'static,
) -> (PrometheusServer, mpsc::Receiver<Asked>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut server = PrometheusServer::default();
    server.url = format!("http://{}", listener.local_addr().unwrap()).into();
    let (log, asked) = mpsc::channel();
    std::thread::spawn(move || {
        for (number, stream) in listener.incoming().enumerate() {
            let mut stream = BufReader::new(stream.unwrap());
            let mut lines = stream.by_ref().lines().map(Result::unwrap);
            let line = lines.next().unwrap();
            let headers: BTreeMap<_, _> = lines
                .map_while(|line| line.split_once(": ").map(|(a, b)| (a.into(), b.to_owned())))
                .collect();
            let length = headers.get("content-length").map_or(0, |text| text.parse().unwrap());
            let mut form = vec![0; length];
            stream.read_exact(&mut form).unwrap();
            form.extend(format!("&{}", line.split(['?', ' ']).nth(2).unwrap()).bytes());
            let form = url::form_urlencoded::parse(&form).into_owned().collect();
            let request = Asked { line, headers, form };
            log.send(request.clone()).ok();
            std::thread::spawn(move || {
                let (status, body) = reply(number, &request);
                write!(stream.get_mut(), "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}")
            });
        }
    });
    (server, asked)
}

fn one_sample(more: serde_json::Value) -> (&'static str, String) {
    let result = json!([{"metric": {"a": "b"}, "value": [1.5, "7"]}, {"value": [1.5, "NaN"]}]);
    let mut body = json!({"status": "success", "data": {"result": result}});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    ("200 OK", body.to_string())
}

fn times_of(asked: &Asked) -> Vec<u64> {
    let [start, end, step] =
        ["start", "end", "step"].map(|key| asked.form[key].parse::<f64>().unwrap() as u64);
    (start..=end).step_by(step as usize).collect()
}

fn matrix(times: &[u64]) -> (&'static str, String) {
    let values: Vec<_> = times.iter().map(|time| json!([time, "1"])).collect();
    ("200 OK", json!({"data": {"result": [{"metric": {}, "values": values}]}}).to_string())
}

fn error_of(server: &PrometheusServer) -> String {
    format!("{:#}", Client::new(server).and_then(|client| client.instant("up", None)).unwrap_err())
}

#[test]
fn a_query_carries_the_prefix_the_parameters_the_tenant_and_the_latest_token() {
    let (mut server, asked) = serve(|_, _| one_sample(json!({})));
    let token = tempfile::NamedTempFile::new().unwrap();
    server.url = format!("{}/select/0/prometheus/api/v1/?team=a", server.url.expose()).into();
    server.token_file = Some(token.path().into());
    server.headers.insert("X-Scope-OrgID".into(), "shop".to_owned().into());
    let client = Client::new(&server).unwrap();
    for (secret, query, method) in
        [("one", "a+b&c".into(), "GET"), ("two", "a".repeat(9_000), "POST")]
    {
        std::fs::write(&token, format!("{secret}\n")).unwrap();
        let answer = client.instant(&query, Some(60.0)).unwrap();
        assert_eq!((answer.series[0].label("a"), answer.series[0].last_value()), ("b", Some(7.0)));
        assert_eq!(answer.series[1].last_value(), None);
        let Asked { line, headers, form } = asked.recv().unwrap();
        assert!(line.starts_with(&format!("{method} /select/0/prometheus/api/v1/query?team=a")));
        assert_eq!((&form["query"], &*form["time"]), (&query, "60.000"));
        assert_eq!(headers["authorization"], format!("Bearer {secret}"));
        assert_eq!(headers["x-scope-orgid"], "shop");
    }
}

#[test]
fn a_password_is_sent_from_the_settings_or_the_url_and_never_shown() {
    let (plain, asked) = serve(|_, _| ("401 Unauthorized", "no org id".into()));
    let [mut in_settings, mut in_url] = [plain.clone(), plain.clone()];
    (in_settings.user, in_settings.password) = (Some("me".into()), Some("hush".to_owned().into()));
    in_url.url = plain.url.expose().replace("//", "//me:hush@").into();
    for server in [in_settings, in_url] {
        let error = error_of(&server);
        assert!(error.contains("X-Scope-OrgID") && !error.contains("hush"), "{error}");
        assert_eq!(asked.recv().unwrap().headers["authorization"], "Basic bWU6aHVzaA==");
    }
}

#[test]
fn a_long_or_heavy_range_is_asked_for_in_parts() {
    let (mut server, asked) = serve(|_, asked| match times_of(asked) {
        times if times.len() > 11_000 => ("400 Bad Request", "not allowed".into()),
        times if times.len() > 6_000 => {
            ("422 No", json!({"error": "query processing would load too many samples"}).to_string())
        }
        times => matrix(&times),
    });
    server.retries = 0;
    let answer = Client::new(&server).unwrap().range("up", 60.0, 60.0 * 15_000.0, 60.0).unwrap();
    let times_s = answer.series[0].points.iter().map(|point| point.0);
    assert!(times_s.eq((1..=15_000).map(|step| 60.0 * f64::from(step))));
    assert_eq!(asked.try_iter().count(), 4);
}

#[test]
fn a_range_that_times_out_is_halved() {
    let (mut server, _) = serve(|_, asked| {
        let times = times_of(asked);
        std::thread::sleep(Duration::from_secs(if times.len() > 5 { 30 } else { 0 }));
        matrix(&times)
    });
    server.timeout = Seconds(1.0);
    let answer = Client::new(&server).unwrap().range("up", 1.0, 10.0, 1.0).unwrap();
    assert_eq!(answer.series[0].points.len(), 10);
}

#[test]
fn a_busy_server_is_waited_for_but_not_for_ever() {
    let (mut server, asked) = serve(|number, _| match number {
        0 => ("429 Too Many Requests\r\nretry-after: 1", "too many outstanding requests".into()),
        1 => one_sample(json!({})),
        _ => ("503 Unavailable\r\nretry-after: 0", "starting".into()),
    });
    server.retries = 2;
    let began = std::time::Instant::now();
    assert!(Client::new(&server).unwrap().instant("up", None).is_ok());
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert!(error_of(&server).contains("starting"));
    assert_eq!(asked.try_iter().count(), 2 + 3);
}

#[test]
fn a_partial_answer_is_marked_and_a_remark_on_the_query_is_not() {
    let (mut server, _) = serve(|number, _| {
        one_sample(match number {
            0 => json!({"warnings": ["store-1: unavailable"]}),
            1 => json!({"isPartial": true}),
            _ => json!({"warnings": ["PromQL info: metric might not be a counter"]}),
        })
    });
    server.retries = 0;
    let client = Client::new(&server).unwrap();
    let is_partial = [(); 3].map(|()| client.instant("up", None).unwrap().partial.is_some());
    assert_eq!(is_partial, [true, true, false]);
}

#[test]
fn what_is_not_the_api_is_named() {
    let (server, _) = serve(|number, _| match number {
        0 => ("200 OK", "<html>".into()),
        1 => ("302 Found\r\nlocation: /login", String::new()),
        _ => ("400 Bad Request", json!({"error": "parse error\u{1b}[2J"}).to_string()),
    });
    for cause in ["path prefix", "/login", "parse error [2J"] {
        let error = error_of(&server);
        assert!(error.contains(cause), "{error}");
    }
    assert!(error_of(&PrometheusServer::default()).contains("not a URL"));
}
