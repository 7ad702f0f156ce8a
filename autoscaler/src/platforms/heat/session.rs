//! Calls to Heat, with a Keystone token that is kept fresh.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use common::https;
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use ureq::{
    Body,
    http::{Response, StatusCode},
};

use super::cloud::Cloud;
use crate::actuator::WritePermit;

const TIMEOUT: Duration = Duration::from_secs(20);
/// A standby takes over no sooner than this after a lease has lapsed.
const UPDATE_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

pub(super) struct HeatSession {
    cloud: Option<String>,
    login: Option<Login>,
}

struct Login {
    client: ureq::Agent,
    token: String,
    endpoint: String,
    renew_at: Instant,
}

#[derive(Deserialize)]
struct IssuedToken {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    issued_at: Timestamp,
    expires_at: Timestamp,
    #[serde(default)]
    catalog: Vec<CatalogEntry>,
}

#[derive(Deserialize)]
struct CatalogEntry {
    r#type: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    url: String,
}

impl HeatSession {
    pub(super) fn new(cloud: Option<String>) -> Self {
        Self { cloud, login: None }
    }

    pub(super) fn get<T: DeserializeOwned>(
        &mut self,
        path: &str,
        query: (&str, &str),
    ) -> anyhow::Result<T> {
        let response = self.call(|login| {
            let request = login.client.get(format!("{}/{path}", login.endpoint));
            let request = request.query(query.0, query.1).header("Accept", "application/json");
            request.header("X-Auth-Token", &login.token).call().map(Some)
        })?;
        read(accepted("Heat", response.context("nothing was sent")?)?)
    }

    /// False if Heat is busy with another action on the stack, or the permit has lapsed.
    pub(super) fn patch(
        &mut self,
        path: &str,
        body: &Value,
        permit: &WritePermit,
    ) -> anyhow::Result<bool> {
        let response = self.call(|login| {
            if !permit.is_valid() {
                return Ok(None);
            }
            let request = login.client.patch(format!("{}/{path}", login.endpoint));
            let request = request.config().timeout_connect(Some(UPDATE_CONNECT_TIMEOUT)).build();
            let request = request.header("Accept", "application/json");
            request.header("X-Auth-Token", &login.token).send_json(body).map(Some)
        })?;
        let response = response.filter(|response| response.status() != StatusCode::CONFLICT);
        response.map_or(Ok(false), |response| accepted("Heat", response).map(|_| true))
    }

    /// A token can be revoked at any time, so a 401 earns one new login. `send` may decline.
    fn call(
        &mut self,
        send: impl Fn(&Login) -> Result<Option<Response<Body>>, ureq::Error>,
    ) -> anyhow::Result<Option<Response<Body>>> {
        let send = |login: &Login| {
            send(login).with_context(|| format!("cannot reach Heat at {}", login.endpoint))
        };
        if let Some(login) = self.login.as_ref().filter(|login| Instant::now() < login.renew_at) {
            let response = send(login)?;
            if response.as_ref().is_none_or(|it| it.status() != StatusCode::UNAUTHORIZED) {
                return Ok(response);
            }
        }
        // The files are read each time, so a rotated secret needs no restart.
        send(self.login.insert(log_in(&Cloud::find(self.cloud.as_deref())?)?))
    }
}

fn log_in(cloud: &Cloud) -> anyhow::Result<Login> {
    let client = match cloud.get("cacert") {
        Some(path) => {
            https::client_trusting(https::authorities(path.as_ref()).context("cacert")?, TIMEOUT)
        }
        None => https::client(TIMEOUT),
    };
    let (url, asked) = (cloud.tokens_url()?, Instant::now());
    let response = client.post(&url).send_json(cloud.login()?);
    let response = response.with_context(|| format!("cannot reach Keystone at {url}"))?;
    let response = accepted("Keystone", response)?;
    let token = response.headers().get("X-Subject-Token").and_then(|token| token.to_str().ok());
    let token = token.context("Keystone's answer has no token")?.to_owned();
    let Token { issued_at, expires_at, catalog } = read::<IssuedToken>(response)?.token;

    let interface = cloud.get("interface").unwrap_or("public").trim_end_matches("URL");
    let region = cloud.get("region_name");
    let mut endpoints = catalog
        .into_iter()
        .filter(|entry| entry.r#type == "orchestration")
        .flat_map(|entry| entry.endpoints)
        .filter(|it| {
            it.interface == interface && (region.is_none() || it.region_id.as_deref() == region)
        });
    let endpoint = endpoints.next().with_context(|| {
        format!(
            "the catalog has no {interface} orchestration endpoint in {}",
            region.unwrap_or("any region")
        )
    })?;
    ensure!(
        endpoints.all(|other| other.region_id == endpoint.region_id),
        "the catalog has Heat in several regions; set region_name"
    );
    // Heat carries out an update with our token, so the token must outlast the update.
    let renew_at = asked + expires_at.duration_since(issued_at).unsigned_abs() / 2;
    tracing::debug!("logged in to Keystone, until {expires_at}");
    Ok(Login { client, token, endpoint: endpoint.url.trim_end_matches('/').to_owned(), renew_at })
}

fn accepted(who: &str, response: Response<Body>) -> anyhow::Result<Response<Body>> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let answer = read::<Value>(response).unwrap_or_default();
    Err(anyhow!(
        "{who} answered {status}: {:.300}",
        answer["error"]["message"].as_str().unwrap_or("")
    ))
}

fn read<T: DeserializeOwned>(response: Response<Body>) -> anyhow::Result<T> {
    let mut body = response.into_body();
    body.with_config().limit(MAX_ANSWER_BYTES).read_json().context("not an OpenStack answer")
}
