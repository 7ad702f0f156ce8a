//! One line of a live access log, in a format that the user has named.
//!
//! Unlike the readers of whole files it guesses nothing, since a wrong guess here would move replicas.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use common::{route, series::OPERATIONAL_PATHS};

/// nginx's `combined`, with the request's time after it.
const NGINX: &str = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" $request_time"#;
/// `option httplog`. A syslog header is taken up by the first field.
const HAPROXY: &str = r#"$client [$date] $frontend $backend/$server $TR/$Tw/$Tc/$Tr/$Ta $status $bytes $request_cookie $response_cookie $termination_state $counts "$request""#;
/// The fields that can time a request, with the seconds in their unit.
const TIMES: [(&str, f64); 2] = [("request_time", 1.0), ("Ta", 1e-3)];
const PATHS: [&str; 3] = ["request", "request_uri", "uri"];
/// nginx's status for a client that left.
const CLIENT_LEFT: u16 = 499;

pub struct AccessFormat {
    /// The text before the first field.
    opening: String,
    /// Each field's name, and the text that follows it.
    fields: Vec<(String, String)>,
    only: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccessLine<'a> {
    Request {
        /// Empty if the format has none.
        path: &'a str,
        latency_s: f64,
        is_failure: bool,
    },
    /// Another service's request, a probe, an upgraded connection, or what the proxy refused as malformed.
    Unwanted,
    Unreadable,
}

impl AccessFormat {
    /// `format` is `nginx`, `haproxy`, or the string of an nginx `log_format`.
    pub fn new(format: &str, only: &BTreeMap<String, String>) -> anyhow::Result<Self> {
        let mut pieces = match format.trim().to_lowercase().as_str() {
            "nginx" => NGINX,
            "haproxy" => HAPROXY,
            _ => format.trim(),
        }
        .split('$');
        let opening = pieces.next().unwrap_or_default().to_owned();
        let fields = pieces.map(|piece| {
            let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let braced = piece.strip_prefix('{').and_then(|piece| piece.split_once('}'));
            let (name, after) = braced.unwrap_or(piece.split_at(end.unwrap_or(piece.len())));
            (name.to_owned(), after.to_owned())
        });
        let format = Self { opening, fields: fields.collect(), only: only.clone() };
        let has = |name: &str| format.fields.iter().any(|field| field.0 == name);
        ensure!(
            has("status") && TIMES.iter().any(|time| has(time.0)),
            "format: give nginx, haproxy, or a log_format that has $status and $request_time"
        );
        if let Some(name) = only.keys().find(|name| !has(name)) {
            let names: Vec<_> = format.fields.iter().map(|field| field.0.as_str()).collect();
            bail!("only: the format has no field {name:?}, but {}", names.join(", "));
        }
        Ok(format)
    }

    pub fn read<'a>(&self, line: &'a str) -> AccessLine<'a> {
        self.try_read(line).unwrap_or(AccessLine::Unreadable)
    }

    fn try_read<'a>(&self, line: &'a str) -> Option<AccessLine<'a>> {
        let values = self.split(line)?;
        let get =
            |name: &str| self.fields.iter().position(|field| field.0 == name).map(|at| values[at]);
        let status = get("status")?.parse::<i16>().ok()?;
        let (time, unit_s) = TIMES.iter().find_map(|(name, unit_s)| Some((get(name)?, unit_s)))?;
        let latency_s =
            time.parse::<f64>().ok().filter(|time| (-1.0..1e9).contains(time))? * unit_s;
        // HAProxy writes -1 where there was no response, and names who broke one off.
        let status = u16::try_from(status).unwrap_or(CLIENT_LEFT);
        let is_broken = get("termination_state").is_some_and(|state| state.starts_with(['S', 's']));
        let is_malformed = get("request").is_some_and(|request| !request.contains(' '));
        let path = PATHS.iter().find_map(|name| route::path_in(get(name)?)).unwrap_or_default();
        if status == 101
            || OPERATIONAL_PATHS.contains(&path)
            || is_malformed
            || self.only.iter().any(|(name, value)| get(name) != Some(value))
        {
            return Some(AccessLine::Unwanted);
        }
        Some(AccessLine::Request {
            path,
            latency_s: latency_s.clamp(0.0, 86_400.0),
            is_failure: is_broken || matches!(status, 429 | CLIENT_LEFT | 500..),
        })
    }

    /// A value for each field. The line may go on after the last one.
    fn split<'a>(&self, line: &'a str) -> Option<Vec<&'a str>> {
        let mut rest = line.trim_end().strip_prefix(&self.opening)?;
        let mut values = Vec::with_capacity(self.fields.len());
        for (_, after) in &self.fields {
            let end = match after.as_str() {
                "" if values.len() + 1 < self.fields.len() => 0,
                "" => rest.find(' ').unwrap_or(rest.len()),
                // A quote in a JSON string is escaped, and nginx lists the tries of one request with ", ".
                after => rest.match_indices(after).map(|found| found.0).find(|at| {
                    let value = &rest[..*at];
                    (value.len() - value.trim_end_matches('\\').len()).is_multiple_of(2)
                        && !(after.starts_with(' ') && value.ends_with(','))
                })?,
            };
            values.push(&rest[..end]);
            rest = &rest[end + after.len()..];
        }
        Some(values)
    }
}

#[cfg(test)]
mod tests {
    use super::{AccessLine::*, *};

    fn request(latency_s: f64, is_failure: bool) -> AccessLine<'static> {
        Request { path: "/a", latency_s, is_failure }
    }

    #[test]
    fn haproxys_lines_are_read_with_or_without_a_syslog_header() {
        let format =
            AccessFormat::new("HAProxy", &[("backend".into(), "api".into())].into()).unwrap();
        let line = r#"10.0.0.1:331 [06/Feb/2026:12:14:14.655] web~ api/r1 0/0/1/240/250 200 27 - - ---- 1/1/1/1/0 0/0 {x} "GET https://h/a?b HTTP/2.0""#;
        for (from, to, expected) in [
            ("10.0", "Feb  6 12:14:14 lb haproxy[14]: 10.0", request(0.25, false)),
            ("240/250 200", "-1/250 -1", request(0.25, true)),
            ("----", "SD--", request(0.25, true)),
            ("api/r1", "admin/r1", Unwanted),
            (" 200 ", " 101 ", Unwanted),
            ("/a?b", "/healthz", Unwanted),
            (line, "Proxy api stopped (cumulated conns: FE: 0, BE: 9).", Unreadable),
        ] {
            assert_eq!(format.read(&line.replace(from, to)), expected, "{to}");
        }
    }

    #[test]
    fn nginxs_lines_are_read_by_their_log_format() {
        let combined = r#"::1 - - [06/Feb/2026:12:14:14 +0000] "GET /a?b HTTP/1.1" 503 5 "-" "x y" 0.125 more"#;
        for (format, line, expected) in [
            ("nginx", combined, request(0.125, true)),
            ("nginx", combined.trim_end_matches(" 0.125 more"), Unreadable),
            ("nginx", &combined.replace("0.125", "NaN"), Unreadable),
            ("nginx", &combined.replace("GET /a?b HTTP/1.1", r"\x16\x03"), Unwanted),
            (
                "$upstream_addr ${request_time}s $status $uri",
                "a:1, b:2 0.5s 200 /a",
                request(0.5, false),
            ),
            (
                r#"{"ua":"$http_user_agent","status":$status,"t":$request_time,"u":"$uri"}"#,
                r#"{"ua":"\",\"status\":500,","status":200,"t":2.000,"u":"/a"}"#,
                request(2.0, false),
            ),
        ] {
            assert_eq!(
                AccessFormat::new(format, &[].into()).unwrap().read(line),
                expected,
                "{line}"
            );
        }
    }

    #[test]
    fn a_format_that_cannot_time_or_select_is_refused() {
        assert!(AccessFormat::new("$status $upstream_response_time", &[].into()).is_err());
        let error =
            AccessFormat::new("nginx", &[("host".into(), "a".into())].into()).err().unwrap();
        assert!(error.to_string().contains("no field \"host\""), "{error}");
    }
}
