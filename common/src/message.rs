//! Every message on the bus, its subject, and how it is encoded. `docs/subjects.md` is the reference.

mod cluster;
mod decision;
mod digest;
mod fuzzy_table;
mod healing;
mod ladder;
mod mix;
mod occupancy;
mod overrides;
mod reason;
mod share;
mod telemetry;
mod thresholds;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use cluster::*;
pub use decision::*;
pub use digest::*;
pub use fuzzy_table::FuzzyTable;
pub use healing::*;
pub use ladder::{Ladder, Rung};
pub use mix::{Pace, RouteTraffic, StreamTraffic, Weightless, Work};
pub use occupancy::{Occupancy, OccupancyBin};
pub use overrides::*;
pub use reason::*;
pub use share::{Shard, ShareRequest, StatusShare};
/// Its name in release 0.1.
pub use telemetry::TrafficReport as Traffic;
pub use telemetry::*;
pub use thresholds::*;

/// The wire format's version, sent as `v` in every message. Adding an optional field keeps it.
pub const WIRE_VERSION: u32 = 1;
/// NATS refuses larger payloads unless it is reconfigured.
pub const MAX_PAYLOAD_BYTES: usize = 1 << 20;
const MAX_NESTING: usize = 32;

pub trait Message: Serialize + DeserializeOwned {
    fn subject(&self) -> String;

    /// Whether every figure is within what a working sender could produce.
    fn is_sane(&self) -> bool;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    #[serde(alias = "messagepack")]
    Msgpack,
    Json,
}

/// Why a received message was not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("malformed")]
    Malformed,
    #[error("oversized")]
    Oversized,
    #[error("newer_version")]
    NewerVersion,
    #[error("out_of_range")]
    OutOfRange,
    /// Bus permissions go by subject, so a payload may not claim another's place.
    #[error("wrong_subject")]
    WrongSubject,
}

#[derive(Serialize)]
struct Versioned<'a, M> {
    v: u32,
    #[serde(flatten)]
    message: &'a M,
}

#[derive(Deserialize)]
struct Version {
    v: u32,
}

pub fn encode<M: Message>(message: &M, encoding: Encoding) -> anyhow::Result<Vec<u8>> {
    let versioned = Versioned { v: WIRE_VERSION, message };
    Ok(match encoding {
        Encoding::Msgpack => {
            // Human-readable, so that an address is the same text in both encodings.
            let mut payload = Vec::new();
            versioned.serialize(
                &mut rmp_serde::Serializer::new(&mut payload)
                    .with_struct_map()
                    .with_human_readable(),
            )?;
            payload
        }
        Encoding::Json => serde_json::to_vec(&versioned)?,
    })
}

/// Reads either encoding without judging the content. No MessagePack map begins with a brace.
pub fn parse<T: DeserializeOwned>(payload: &[u8]) -> Result<T, Refusal> {
    if payload.len() > MAX_PAYLOAD_BYTES {
        return Err(Refusal::Oversized);
    }
    if payload.first() == Some(&b'{') {
        return serde_json::from_slice(payload).map_err(|_| Refusal::Malformed);
    }
    let mut input = rmp_serde::Deserializer::from_read_ref(payload).with_human_readable();
    input.set_max_depth(MAX_NESTING);
    T::deserialize(&mut input).map_err(|_| Refusal::Malformed)
}

/// We send the version as a map's first entry, where it is found without a pass over the message.
fn version_of(payload: &[u8]) -> Result<u32, Refusal> {
    match payload {
        [0x80..=0x8f, 0xa1, b'v', small @ 0..=0x7f, ..] => Ok((*small).into()),
        _ => Ok(parse::<Version>(payload)?.v),
    }
}

pub fn decode<M: Message>(subject: &str, payload: &[u8]) -> Result<M, Refusal> {
    if version_of(payload)? > WIRE_VERSION {
        return Err(Refusal::NewerVersion);
    }
    let message: M = parse(payload)?;
    if message.subject() != subject {
        Err(Refusal::WrongSubject)
    } else if !message.is_sane() {
        Err(Refusal::OutOfRange)
    } else {
        Ok(message)
    }
}

/// False for NaN too.
fn up_to(limit: f64, values: impl IntoIterator<Item = f64>) -> bool {
    values.into_iter().all(|value| (0.0..=limit).contains(&value))
}

/// The most requests that one service may count in one report or second.
const MAX_REQUESTS: f64 = 1e8;
const MAX_TIME_S: f64 = 86_400.0;
const MAX_CORES: f64 = 1e5;
const MAX_UNIX_S: f64 = 1e11;
/// Versions and sequence numbers stay exact as doubles, and far from overflow.
const MAX_COUNTER: u64 = 1 << 53;

/// What a subject carries: its token after the cluster, such as `service` or `thresholds`.
pub fn subject_kind(subject: &str) -> &str {
    subject.split('.').nth(3).unwrap_or("")
}
