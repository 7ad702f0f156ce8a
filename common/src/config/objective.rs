//! The key `slo`, as a table or as a latency alone.

use serde::{
    Deserialize, Deserializer,
    de::{self, value::MapAccessDeserializer},
};

use crate::spec::StatedObjective;

/// Unlike an untagged enum, a visitor keeps the messages about a table's keys.
struct LatencyOrTable;

impl<'de> de::Visitor<'de> for LatencyOrTable {
    type Value = StatedObjective;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(r#"a latency such as "300ms", or a table such as { latency = "300ms", target = "99%" }"#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(StatedObjective { latency: text.parse().map_err(E::custom)?, ..Default::default() })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        StatedObjective::deserialize(MapAccessDeserializer::new(table))
    }
}

pub(super) fn latency_or_table<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<StatedObjective>, D::Error> {
    input.deserialize_any(LatencyOrTable).map(Some)
}
