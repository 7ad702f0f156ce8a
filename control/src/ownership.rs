//! Living with other writers of the same count.

use serde::{Deserialize, Serialize};

use crate::{Target, window::Recent};

/// This many foreign writes within `CONFLICT_SPAN_S` are a conflict, not a person's one-off change.
const CONFLICT_WRITES: usize = 3;
const CONFLICT_SPAN_S: f64 = 600.0;
const CONFLICT_WRITE_GAP_S: f64 = 120.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ownership {
    foreign_writes: Option<u32>,
    foreign_write_times_s: Recent<f64>,
    own_write_s: Option<f64>,
    pub(crate) is_set_to_zero: bool,
}

impl Ownership {
    /// The count to go on from, if it is one that we did not set. While we do not write,
    /// as a standby or in shadow mode, others' writes are no conflict.
    pub(crate) fn observe(
        &mut self,
        now_s: f64,
        target: &Target,
        min_replicas: u32,
        is_writing: bool,
    ) -> Option<u32> {
        let desired = target.desired?;
        match self.foreign_writes.replace(target.foreign_writes) {
            Some(before) if before == target.foreign_writes => return None,
            Some(_) if is_writing && target.owner.is_none() => {
                self.foreign_write_times_s.push(now_s, CONFLICT_WRITES)
            }
            _ => {}
        }
        self.is_set_to_zero = desired == 0 && min_replicas > 0;
        Some(desired)
    }

    pub(crate) fn is_in_conflict(&self, now_s: f64) -> bool {
        self.foreign_write_times_s
            .get(CONFLICT_WRITES - 1)
            .is_some_and(|at_s| now_s - at_s < CONFLICT_SPAN_S)
    }

    /// Whether a change may be written now, noting it if so.
    pub(crate) fn take_turn(&mut self, now_s: f64) -> bool {
        let is_allowed = !self.is_in_conflict(now_s)
            || self.own_write_s.is_none_or(|at_s| now_s - at_s >= CONFLICT_WRITE_GAP_S);
        if is_allowed {
            self.own_write_s = Some(now_s);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standby_takes_the_leaders_writes_for_no_conflict() {
        for is_writing in [false, true] {
            let mut ownership = Ownership::default();
            for foreign_writes in 0..4 {
                let target = Target { desired: Some(3), foreign_writes, ..Target::default() };
                ownership.observe(f64::from(foreign_writes), &target, 1, is_writing);
            }
            assert_eq!(ownership.is_in_conflict(5.0), is_writing);
        }
    }
}
