//! Where every service sends its messages, rows and figures, and the clock that they share.

use std::sync::Arc;

use common::{bus::Bus, process::Boot};

use crate::{history::History, metrics::Metrics};

pub(crate) struct Outlets {
    pub(crate) bus: Bus,
    pub(crate) history: History,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) boot: Boot,
}
