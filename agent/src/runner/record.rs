//! What is stored of a running replica, so that the agent's next run can adopt it.

use std::net::SocketAddr;

use common::Name;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(super) service: Name,
    pub(super) owner: Name,
    pub(super) address: SocketAddr,
    /// A digest of the command or unit that it was started from.
    pub(super) recipe: u64,
    /// The last restart that had been ordered when it started; `None` if no autoscaler had said.
    #[serde(default)]
    pub(super) restart: Option<u64>,
    pub(super) is_draining: bool,
    pub(super) pid: Option<u32>,
    pub(super) kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    Process { started_unix_s: u64 },
    Unit { name: String },
}

impl Record {
    pub(super) fn is_unit(&self) -> bool {
        matches!(self.kind, Kind::Unit { .. })
    }
}
