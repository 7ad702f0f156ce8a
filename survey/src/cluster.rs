//! Reading a cluster's services and their history from Prometheus.

mod discovery;
mod fetch;
mod inventory;
mod reader;
mod unseen;

pub(crate) use discovery::{Discovered, discover};
pub(crate) use inventory::ListedWorkload;
pub(crate) use reader::ClusterReader;
