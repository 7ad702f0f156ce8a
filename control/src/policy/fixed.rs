//! A count that never changes.

use common::message::Reason;
use serde::{Deserialize, Serialize};

use crate::rule::{Advice, Needs, Proposal, Rule, Situation};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fixed(u32);

impl Fixed {
    pub(super) fn new(count: u32) -> Self {
        Self(count)
    }
}

impl Rule for Fixed {
    fn needs(&self) -> Needs {
        Needs::NONE
    }

    fn propose(&mut self, _: &Situation<'_>, _: &Advice) -> Option<Proposal> {
        Some(Proposal::new(self.0, Reason::Fixed))
    }
}
