//! Queries, one at a time, within the limits that Prometheus, Thanos, Mimir and VictoriaMetrics set.

use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use common::{
    config::{PrometheusServer, Secret},
    https,
};
use ureq::{
    Body, RequestBuilder,
    http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header},
};
use url::Url;

use crate::answer::{Answer, Envelope, one_line};

/// Prometheus, Thanos and Mimir refuse more than 11,000 points in a series.
const MAX_POINTS: u64 = 10_800;
const MAX_RANGE_POINTS: f64 = 1e7;
/// A range that is too heavy is halved at most this often.
const MAX_HALVINGS: u32 = 6;
const MAX_ANSWER_BYTES: u64 = 128 << 20;
/// A longer query is sent as a form. Short ones are not, since read-only proxies may refuse POST.
const MAX_GET_QUERY_BYTES: usize = 1_500;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// How servers word a query that would fit if it covered less time.
const TOO_HEAVY: [&str; 8] = [
    "too many",
    "exceed",
    "limit",
    "more than",
    "not enough memory",
    "timed out",
    "timeout",
    "deadline",
];
/// Pages whose address people copy for the server's.
const PAGES: [&str; 5] = ["/api/v1/query_range", "/api/v1/query", "/api/v1", "/graph", "/query"];

pub struct Client {
    agent: ureq::Agent,
    base: Url,
    server: PrometheusServer,
    headers: HeaderMap,
}

enum Failure {
    /// Worth another try, after the pause that the server asks for, if any.
    Busy(anyhow::Error, Option<Duration>),
    TooHeavy(anyhow::Error),
    Final(anyhow::Error),
}

impl Failure {
    fn into_error(self) -> anyhow::Error {
        let (Self::Busy(error, _) | Self::TooHeavy(error) | Self::Final(error)) = self;
        error
    }
}

impl Client {
    /// Checks the settings and reads their files, but does not connect.
    pub fn new(server: &PrometheusServer) -> anyhow::Result<Self> {
        ensure!(server.timeout.0 > 0.0, "the time-out must be above 0");
        let timeout = server.timeout.duration();
        let agent = match &server.ca_file {
            Some(path) => https::client_trusting(https::authorities(path)?, timeout),
            None => https::client(timeout),
        };
        let mut headers = HeaderMap::new();
        for (name, value) in &server.headers {
            let bad = || format!("the header {name:?} has a character that HTTP does not allow");
            headers.insert(
                HeaderName::try_from(name).with_context(bad)?,
                HeaderValue::try_from(value.expose()).with_context(bad)?,
            );
        }
        let client =
            Self { agent, base: base_url(server.url.expose())?, server: server.clone(), headers };
        client.authorization()?;
        Ok(client)
    }

    /// The server's address without its secrets, for messages.
    pub fn address(&self) -> String {
        self.base.origin().ascii_serialization() + self.base.path().trim_end_matches('/')
    }

    /// Evaluates `query`, which gives a vector or a matrix, at one moment; by default the server's present.
    pub fn instant(&self, query: &str, unix_s: Option<f64>) -> anyhow::Result<Answer> {
        let time: Vec<_> = unix_s.map(|at| ("time", format!("{at:.3}"))).into_iter().collect();
        self.ask("query", query, &time).map_err(Failure::into_error)
    }

    /// Evaluates `query` every `step_s` from `start_s` to `end_s`, in as many requests as that takes.
    ///
    /// Give multiples of the step, since query frontends and VictoriaMetrics move other times to them.
    pub fn range(
        &self,
        query: &str,
        start_s: f64,
        end_s: f64,
        step_s: f64,
    ) -> anyhow::Result<Answer> {
        let steps = (end_s - start_s) / step_s;
        ensure!(
            step_s > 0.0 && (0.0..MAX_RANGE_POINTS).contains(&steps),
            "a range needs 1 to {MAX_RANGE_POINTS} points"
        );
        let (points, mut whole) = (steps as u64 + 1, Answer::default());
        for first in (0..points).step_by(MAX_POINTS as usize) {
            let (from_s, count) = (start_s + first as f64 * step_s, MAX_POINTS.min(points - first));
            whole =
                whole.followed_by(self.in_halves(query, from_s, count, step_s, MAX_HALVINGS)?);
        }
        Ok(whole)
    }

    fn in_halves(
        &self,
        query: &str,
        start_s: f64,
        points: u64,
        step_s: f64,
        halvings: u32,
    ) -> anyhow::Result<Answer> {
        let end_s = start_s + (points - 1) as f64 * step_s;
        let range = [("start", start_s), ("end", end_s), ("step", step_s)];
        match self.ask("query_range", query, &range.map(|(key, s)| (key, format!("{s:.3}")))) {
            Err(Failure::TooHeavy(_)) if points > 1 && halvings > 0 => {
                let half = points / 2;
                let part =
                    |from_s, count| self.in_halves(query, from_s, count, step_s, halvings - 1);
                let earlier = part(start_s, half)?;
                Ok(earlier.followed_by(part(start_s + half as f64 * step_s, points - half)?))
            }
            result => result.map_err(Failure::into_error),
        }
    }

    fn ask(&self, route: &str, query: &str, more: &[(&str, String)]) -> Result<Answer, Failure> {
        let (mut pause, mut tries_left) = (FIRST_PAUSE, self.server.retries);
        let mut was_partial = false;
        loop {
            let asked_pause = match self.ask_once(route, query, more) {
                Err(Failure::Busy(_, asked_pause)) if tries_left > 0 => asked_pause,
                // A store that is down stays down, so a partial answer gets only one more try.
                Ok(Answer { partial: Some(_), .. }) if tries_left > 0 && !was_partial => {
                    was_partial = true;
                    None
                }
                result => return result,
            };
            std::thread::sleep(asked_pause.unwrap_or(pause).min(MAX_PAUSE));
            (pause, tries_left) = ((2 * pause).min(MAX_PAUSE), tries_left - 1);
        }
    }

    fn ask_once(
        &self,
        route: &str,
        query: &str,
        more: &[(&str, String)],
    ) -> Result<Answer, Failure> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/api/v1/{route}", self.base.path().trim_end_matches('/')));
        // The server is told the time-out, so that it does not work on for a client that has gone.
        let timeout = format!("{:.3}", self.server.timeout.0);
        let form = [("query", query), ("timeout", &timeout)].into_iter();
        let form = form.chain(more.iter().map(|(key, value)| (*key, value.as_str())));
        let sent = if query.len() <= MAX_GET_QUERY_BYTES {
            url.query_pairs_mut().extend_pairs(form);
            self.prepared(self.agent.get(url.as_str()))?.call()
        } else {
            self.prepared(self.agent.post(url.as_str()))?.send_form(form)
        };
        let mut response = sent.map_err(|error| self.unanswered(error))?;
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
        let body = body.map_err(|error| self.unanswered(error))?;
        let text = match serde_json::from_slice(&body) {
            Ok(Envelope { error: Some(error), .. }) => error,
            Ok(envelope) if response.status().is_success() => match envelope.into_answer() {
                Some(answer) => return Ok(answer),
                None => String::new(),
            },
            _ => String::from_utf8_lossy(&body[..body.len().min(1_000)]).into_owned(),
        };
        Err(self.refused(&response, &one_line(&text)))
    }

    fn prepared<B>(&self, request: RequestBuilder<B>) -> Result<RequestBuilder<B>, Failure> {
        // A redirect would take the extra headers to another host, and mostly leads to a login page.
        let mut request = request.config().max_redirects(0).build();
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        Ok(match self.authorization().map_err(Failure::Final)? {
            Some(login) => request.header(header::AUTHORIZATION, login),
            None => request,
        })
    }

    /// The files are read each time, since Kubernetes rotates a service account's token.
    fn authorization(&self) -> anyhow::Result<Option<HeaderValue>> {
        let server = &self.server;
        let token = Secret::given_or_read(server.token.as_ref(), server.token_file.as_ref())?;
        let password =
            Secret::given_or_read(server.password.as_ref(), server.password_file.as_ref())?;
        let login = match (token, &server.user, password) {
            (None, None, None) => return Ok(None),
            (Some(token), None, None) => format!("Bearer {}", token.expose()),
            (None, Some(user), password) => {
                let pair = format!("{user}:{}", password.as_ref().map_or("", Secret::expose));
                format!("Basic {}", BASE64_STANDARD.encode(pair))
            }
            (None, None, Some(_)) => bail!("a password needs a user"),
            (Some(_), ..) => bail!("give a token or a user, not both"),
        };
        HeaderValue::try_from(login).map(Some).context("the token must be one line of text")
    }

    fn unanswered(&self, error: ureq::Error) -> Failure {
        let address = self.address();
        match error {
            ureq::Error::Timeout(ureq::Timeout::Connect | ureq::Timeout::Resolve) => {
                Failure::Final(anyhow!("cannot connect to {address} in time"))
            }
            ureq::Error::Timeout(_) => Failure::TooHeavy(anyhow!(
                "{address} did not answer within {}; raise the time-out, or ask for less",
                self.server.timeout
            )),
            ureq::Error::BodyExceedsLimit(_) => Failure::TooHeavy(anyhow!(
                "{address} answered with more than the limit of 128 MiB; ask for less"
            )),
            error if error.to_string().contains("certificate") => Failure::Final(anyhow!(
                "cannot trust {address}: {error}. For a private authority, give its CA file"
            )),
            ureq::Error::Io(error) => {
                Failure::Busy(anyhow!("cannot reach {address}: {error}"), None)
            }
            error => Failure::Final(anyhow!("cannot reach {address}: {error}")),
        }
    }

    fn refused(&self, response: &Response<Body>, text: &str) -> Failure {
        let status = response.status();
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let error = |what: &str| anyhow!("{} answered {status}: {what}", self.address());
        let is_heavy = TOO_HEAVY.iter().any(|words| text.to_lowercase().contains(words));
        match status.as_u16() {
            401 | 403 => Failure::Final(error(&format!(
                "{text}. Give a token, or a user and a password; Mimir also needs the header X-Scope-OrgID"
            ))),
            300..=399 => Failure::Final(error(&format!(
                "it points to {}. Give that address, or a login if that is a login page",
                one_line(header(header::LOCATION).unwrap_or("nowhere"))
            ))),
            200..=299 | 404 => Failure::Final(error(
                "that is not the Prometheus API. Give the path prefix too, such as /prometheus for \
                 Mimir or /select/0/prometheus for a VictoriaMetrics cluster",
            )),
            429 => Failure::Busy(error(text), header(header::RETRY_AFTER).and_then(retry_after)),
            _ if is_heavy || status == StatusCode::GATEWAY_TIMEOUT => {
                Failure::TooHeavy(error(text))
            }
            500.. => Failure::Busy(error(text), header(header::RETRY_AFTER).and_then(retry_after)),
            _ => Failure::Final(error(text)),
        }
    }
}

/// `Retry-After` is a number of seconds or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
}

fn base_url(text: &str) -> anyhow::Result<Url> {
    let text = text.trim();
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{text}")).ok();
    let mut url = url
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .context("the address of Prometheus is not a URL, such as http://localhost:9090")?;
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(PAGES.iter().find_map(|page| path.strip_suffix(page)).unwrap_or(&path));
    url.set_fragment(None);
    Ok(url)
}

#[cfg(test)]
mod tests;
