//! What every service knows of the node that it is on.

use std::{net::IpAddr, path::PathBuf};

use common::Name;

#[derive(Clone)]
pub(crate) struct LocalNode {
    pub(crate) cluster: Name,
    pub(crate) node: Name,
    pub(crate) address: IpAddr,
    pub(crate) cores: f64,
    pub(crate) max_replicas: Option<u32>,
    /// The agent's part of the state folder.
    pub(crate) folder: PathBuf,
}
